"""Fills a folder with real checkpoints, and with the parts that their checksums protect."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from safetensors import safe_open

tests = Path(__file__).parent.parent / "module"
folder = Path(sys.argv[1])
subprocess.run([sys.executable, tests / "write_checkpoints.py", folder], check=True)

for path in list(folder.glob("*.zip.pt")):
    with zipfile.ZipFile(path) as archive:
        path.with_suffix(".pkl").write_bytes(archive.read(archive.namelist()[0]))

with zipfile.ZipFile(folder / "fits.fortran.npz") as archive:
    archive.extractall(folder)
with zipfile.ZipFile(folder / "resume.named.pt") as archive:
    (folder / "optimizer.pkl").write_bytes(archive.read(archive.namelist()[0]))

shutil.copy(tests / "version1.safetensors", folder)
own_file = shutil.copy(tests / "version2.safetensors", folder)
with safe_open(own_file, framework="numpy") as file:
    (folder / "hooks.json").write_text(file.metadata()["tenter.modules"])
    (folder / "run.json").write_text(file.metadata()["tenter.run"])

# It takes the readers as long as their limit allows, which leaves no time for other inputs.
(folder / "doubling.pt").unlink()
