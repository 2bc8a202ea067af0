"""Opens one of tenter's files with Python's safetensors, and checks it as docs/saving.md says."""

import json
import sys
import zlib

from safetensors import safe_open

with safe_open(sys.argv[1], framework="numpy") as file:
    metadata = file.metadata()
    tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118

assert metadata["tenter.version"] == "1"
covered = metadata["tenter.modules"] + metadata["tenter.tensors"]
assert metadata["tenter.checksum"] == f"{zlib.crc32(covered.encode()):08x}"
fingerprints = json.loads(metadata["tenter.tensors"])
assert fingerprints.keys() == tensors.keys()
for key, tensor in tensors.items():
    assert fingerprints[key].endswith(f" {zlib.crc32(tensor.tobytes()):08x}"), key

assert tensors["1.parametrizations.weight.original1"].tolist() == [[3, 4], [0, -2]]
assert json.loads(metadata["tenter.modules"])["0"]["hooks"][0]["type"] == "test.Scale"
