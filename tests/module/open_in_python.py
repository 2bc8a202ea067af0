"""Opens tenter's samples with Python's safetensors, and checks them as docs/saving.md says."""

import json
import zlib
from pathlib import Path

from safetensors import safe_open

for version in ("1", "2"):
    path = Path(__file__).parent / f"version{version}.safetensors"
    with safe_open(path, framework="numpy") as file:
        metadata = file.metadata()
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118

    assert metadata["tenter.version"] == version
    covered = metadata["tenter.modules"] + metadata["tenter.tensors"]
    covered += metadata.get("tenter.run", "")
    assert metadata["tenter.checksum"] == f"{zlib.crc32(covered.encode()):08x}"
    fingerprints = json.loads(metadata["tenter.tensors"])
    assert fingerprints.keys() == tensors.keys()
    for key, tensor in tensors.items():
        assert fingerprints[key].endswith(f" {zlib.crc32(tensor.tobytes()):08x}"), key

    weight = tensors["1.parametrizations.weight.original1"]
    assert weight.tolist() == [[3, 4], [0, -2]]
    modules = json.loads(metadata["tenter.modules"])
    assert modules["0"]["hooks"][0]["type"] == "test.Scale"

state = json.loads(metadata["tenter.run"])["optimizer"]["state"]["1.bias"]
assert tensors[state["momentum_buffer"]["tensor"]].tolist() == [1, 1]
