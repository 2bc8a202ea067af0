# Sourced by ./run, which sets $root. Builds the manual and the reference as one site.

if [[ $TENTER_SETUP == conda ]]; then
  doxygen_version=1.13.2
  doxygen_prefix=$deps/doxygen-$doxygen_version
  if [[ ! -x $doxygen_prefix/bin/doxygen ]]; then
    [[ -n $conda_tool ]] || fail "expected micromamba, mamba or conda on PATH, but found none."
    "$conda_tool" create --yes --quiet --prefix "$doxygen_prefix" --override-channels --channel conda-forge \
      "doxygen=$doxygen_version" >&2
  fi
  export PATH=$doxygen_prefix/bin:$PATH
fi
type -P doxygen >/dev/null || fail "this system package (Debian's name) is missing: doxygen"
use_python_packages docs "$root/docs/site/requirements.txt"

site=$root/build/docs
rm -rf "$site"
python3 "$root/docs/site/sources.py" "$site"
(cd "$site" && doxygen "$root/docs/site/Doxyfile")
# A warning is an error, so a link to a page or a heading that has gone fails CI.
python3 -m sphinx --quiet --fail-on-warning --conf-dir "$root/docs/site" --doctree-dir "$site/doctrees" \
  --define "breathe_projects.tenter=$site/xml" "$site/source" "$site/html"
echo "$site/html/index.html"
