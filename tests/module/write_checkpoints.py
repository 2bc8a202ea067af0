"""Has PyTorch write the checkpoints that the tests open, into the folder that is named."""

import argparse
import collections
import io
import json
import pickle
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations


class RunsCode:
    """Would create a file if it were unpickled."""

    def __reduce__(self):
        return open, (str(folder / "code_was_run"), "w")


class Settings(dict):
    pass


def small_model():
    """In key order, tensor i counts up from i. Every dtype holds that exactly."""
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Linear(4, 2))
    for i, (_, tensor) in enumerate(sorted(model.state_dict().items())):
        tensor.copy_(torch.arange(i, i + tensor.numel()).view_as(tensor))
    return model


def save(name, value, **options):
    torch.save(value, folder / name, **options)


def save_in_both_formats(name, value, **options):
    save(f"{name}.zip.pt", value, **options)
    save(f"{name}.old.pt", value, _use_new_zipfile_serialization=False, **options)


def training_checkpoint():
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2, 2, 5)).sum().backward()
    optimizer.step()
    loop = []
    loop.append(loop)
    return {
        "epoch": 70000,
        "loss": -0.1,
        "done": False,
        "name": "naïve \\ 模型 🙂\n",
        "model": small_model().state_dict(),
        "optimizer": optimizer.state_dict(),
        "settings": Settings(rate=-(2**40)),
        "args": argparse.Namespace(rate=0.1, mean=torch.ones(2, dtype=torch.float64)),
        "best": np.float32(0.5),
        "others": [
            np.arange(3),
            {1, 2},
            frozenset([3]),
            b"\xff",
            bytearray(2),
            2**80,
            None,
            loop,
        ],
        "random": torch.get_rng_state(),
        "code": RunsCode(),
    }


def write_state_dicts():
    state = small_model().state_dict()
    safetensors.torch.save_file(
        state, folder / "fits.safetensors.bin", metadata={"by": "test"}
    )
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        save_in_both_formats(
            f"fits.protocol{protocol}", state, pickle_protocol=protocol
        )
        save_in_both_formats(
            f"run.protocol{protocol}", training_checkpoint(), pickle_protocol=protocol
        )
    for dtype in (torch.float16, torch.bfloat16, torch.float64):
        converted = small_model().to(dtype).state_dict()
        save_in_both_formats(f"fits.{dtype}", converted)
        safetensors.torch.save_file(converted, folder / f"fits.{dtype}.safetensors")
    save("fits.模型.pt", state)
    save_in_both_formats("fits.parameters", small_model().state_dict(keep_vars=True))
    save_in_both_formats("fits.parallel", nn.DataParallel(small_model()).state_dict())
    save(
        "fits.compiled.pt",
        {"net": {f"_orig_mod.module.{k}": v for k, v in state.items()}},
    )
    save("fits.in_a_list.pt", [3, (state, "text")])
    save(
        "fits.no_counter.pt", {k: v for k, v in state.items() if "num_batches" not in k}
    )

    tagged = {key: value.clone() for key, value in state.items()}
    tagged["2.bias"].note = "an attribute"
    tagged["2.weight"] = nn.Parameter(tagged["2.weight"])
    tagged["2.weight"].note = "another"
    save("fits.attributes.pt", tagged)

    strided = {k: torch.stack([-v, v], -1)[..., 1] for k, v in state.items()}
    strided["2.weight"] = state["2.weight"].t().contiguous().t()
    strided["2.bias"] = torch._neg_view(-state["2.bias"])
    save_in_both_formats("fits.strided", strided)

    flat = torch.cat([value.flatten().float() for value in state.values()])
    pieces = flat.split([value.numel() for value in state.values()])
    shared = {
        key: piece.view_as(state[key]) for key, piece in zip(state, pieces, strict=True)
    }
    shared["1.num_batches_tracked"] = state["1.num_batches_tracked"]
    save_in_both_formats("fits.shared", shared)

    torch.serialization.set_crc32_options(False)
    save("fits.no_checksums.pt", state)
    torch.serialization.set_crc32_options(True)


def write_unusual_files():
    state = small_model().state_dict()
    save("two_fit.pt", {"model": state, "ema": {k: v * 2 for k, v in state.items()}})
    save_in_both_formats("whole", small_model())
    save("whole_inside.pt", {"model": small_model(), "random": torch.get_rng_state()})
    save("sparse.pt", {**state, "2.weight": state["2.weight"].to_sparse()})
    save("lone.pt", torch.arange(3))
    save_in_both_formats(
        "dtypes",
        {
            "conjugate": torch.tensor([1 + 2j]).conj(),
            "uint16": torch.tensor([60000], dtype=torch.uint16),
            "float8": torch.tensor([1.5], dtype=torch.float8_e4m3fn),
            "bool": torch.tensor([True, False]),
            "empty": torch.zeros(0, 3),
            "expanded": torch.ones(1).expand(2**20, 2**20),
        },
    )
    (folder / "pickle_dump.pkl").write_bytes(pickle.dumps(state))
    with zipfile.ZipFile(folder / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "text")
    with (
        zipfile.ZipFile(folder / "fits.protocol2.zip.pt") as source,
        zipfile.ZipFile(folder / "deflated.pt", "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))

    deep = state
    for _ in range(150):
        deep = {"in": deep}
    save("deep.pt", deep)
    doubling = [torch.ones(1)]
    for _ in range(60):
        doubling = [doubling, doubling]
    save("doubling.pt", doubling)

    # Python 2 pickled an OrderedDict as a list of pairs.
    class Python2Dict(collections.OrderedDict):
        def __reduce__(self):
            return collections.OrderedDict, ([list(item) for item in self.items()],)

    save("fits.pairs.pt", Python2Dict(state), _use_new_zipfile_serialization=False)

    # A storage of 3 elements for a tensor of 4.
    buffer = io.BytesIO()
    torch.save(torch.ones(3), buffer, _use_new_zipfile_serialization=False)
    (folder / "out_of_bounds.pt").write_bytes(
        buffer.getvalue().replace(b"K\x03\x85", b"K\x04\x85")
    )


def prefixed(prefix, state, factor=1):
    return {prefix + key: value * factor for key, value in state.items()}


def write_prefixes():
    state = small_model().state_dict()
    callbacks = {"ModelCheckpoint{'monitor': 'loss'}": {"score": torch.tensor(0.5)}}
    lightning = prefixed("model.", state)
    save("fits.lightning.pt", {"state_dict": lightning, "callbacks": callbacks})
    save(
        "fits.with_a_loss.pt",
        {"state_dict": {**lightning, "loss.weight": torch.ones(2)}},
    )
    save("fits.any_prefix.pt", prefixed("student._orig_mod.net.", state))
    inside = {key.replace(".", "._orig_mod."): value for key, value in state.items()}
    save("fits.compiled_inside.pt", inside)
    safetensors.torch.save_file(
        prefixed("transformer.", state), folder / "fits.prefix.safetensors"
    )
    save(
        "two_prefixes.pt",
        {"state_dict": {**prefixed("model.", inside), **prefixed("ema.", state, 2)}},
    )
    save(
        "one_part.pt", {**prefixed("encoder.", state), "decoder.weight": torch.ones(1)}
    )
    save("plain_and_prefixed.pt", {"plain": state, "other": prefixed("net.", state, 2)})


def write_other_formats():
    state = small_model().state_dict()
    for name, write in (
        ("safetensors", safetensors.torch.save_file),
        ("bin", torch.save),
    ):
        shards = folder / (
            "fits.shards" if name == "safetensors" else "fits.bin_shards"
        )
        shards.mkdir(exist_ok=True)
        places = {key: f"model-{i % 2}.{name}" for i, key in enumerate(sorted(state))}
        for shard in set(places.values()):
            write(
                {k: v for k, v in state.items() if places[k] == shard}, shards / shard
            )
        index = {"metadata": {"total_size": 0}, "weight_map": places}
        (shards / f"model.{name}.index.json").write_text(json.dumps(index, indent=2))

    arrays = {key: value.numpy() for key, value in state.items()}
    np.savez(folder / "fits.npz", **arrays, note="text", objects=np.array([RunsCode()]))
    np.savez_compressed(folder / "fits.compressed.npz", **arrays)
    by_column = {key: np.array(value, order="F") for key, value in arrays.items()}
    np.savez(folder / "fits.fortran.npz", **by_column)
    np.savez(
        folder / "big_endian.npz",
        **{**arrays, "2.bias": arrays["2.bias"].astype(">f4")},
    )
    with zipfile.ZipFile(folder / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", bytes(100))
        archive.filelist[0].file_size = 2**31 - 1

    odd = torch.ones(2).to(torch.float8_e8m0fnu)
    safetensors.torch.save_file(
        {**state, "scales": odd}, folder / "fits.odd_dtype.safetensors"
    )
    save("fits.odd_dtype.pt", {**state, "scales": odd})
    safetensors.torch.save_file(
        {**state, "2.bias": odd}, folder / "needed_dtype.safetensors"
    )
    tied = {"mask": torch.ones(2, 2).tril(), "table": torch.ones(3)}
    safetensors.torch.save_file(tied, folder / "mask_and_tie.safetensors")
    torch.export.save(
        torch.export.export(nn.Linear(1, 1), (torch.ones(1),)), folder / "program.pt2"
    )


def write_runs():
    """Each checkpoint is from after two steps, and the state dict beside it from after three."""
    optim = torch.optim
    makers = {
        "adam": lambda m: optim.Adam(
            m.parameters(), 0.1, (0.8, 0.9), weight_decay=0.1, amsgrad=True
        ),
        "named": lambda m: optim.Adam(
            reversed(list(m.named_parameters("module"))), 0.1
        ),
        "lightning": lambda m: optim.Adam(m.parameters(), 0.1),
        "two": lambda m: optim.Adam(m.parameters(), 0.1),
        "adamw": lambda m: optim.AdamW(m.parameters(), 0.1, weight_decay=0.3),
        "sgd": lambda m: optim.SGD(m.parameters(), 0.1, momentum=0.9, nesterov=True),
        "rmsprop": lambda m: optim.RMSprop(m.parameters(), 0.1, momentum=0.5),
        "groups": lambda m: optim.SGD(
            [
                {"params": m.second.parameters()},
                {"params": m.first.parameters(), "lr": 0.25},
            ],
            0.1,
            momentum=0.9,
        ),
    }
    for name, make in makers.items():
        torch.manual_seed(0)
        model = nn.Sequential(
            collections.OrderedDict(
                first=nn.Linear(3, 3), tanh=nn.Tanh(), second=nn.Linear(3, 3)
            )
        )
        optimizer = make(model)
        for step in range(3):
            if step == 2:
                weights, state = model.state_dict(), optimizer.state_dict()
                layouts = {
                    "lightning": {
                        "state_dict": prefixed("model.", weights),
                        "optimizer_states": [state],
                    },
                    "two": {"model": weights, "one": state, "other": state},
                }
                save(
                    f"resume.{name}.pt",
                    layouts.get(name, {"model": weights, "optimizer": state}),
                )
            optimizer.zero_grad()
            model(torch.ones(3)).square().sum().backward()
            optimizer.step()
        save(f"after.{name}.pt", model.state_dict())


def write_norms():
    torch.manual_seed(0)
    model = nn.Sequential(
        parametrizations.weight_norm(nn.Conv1d(2, 3, 2)),
        parametrizations.spectral_norm(nn.ConvTranspose1d(3, 2, 2)),
        parametrizations.spectral_norm(nn.Linear(5, 4), n_power_iterations=2),
        parametrizations.weight_norm(nn.Linear(4, 2), dim=None),
    )
    # So that the singular vectors have some way to go.
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    x = torch.randn(3, 2, 5)
    y = model(x)
    y.square().sum().backward()
    save(
        "norms.pt",
        {
            "before": before,
            "run": {"x": x, "y": y, "y_eval": model.eval()(x)},
            "gradients": {key: value.grad for key, value in model.named_parameters()},
            "after": model.state_dict(),
        },
    )
    old = nn.utils.weight_norm(nn.Linear(3, 2))
    save(
        "old_weight_norm.pt",
        {"model": old.state_dict(), "run": {"y": old(torch.ones(3))}},
    )
    old = nn.utils.spectral_norm(nn.Linear(3, 2)).eval()
    save(
        "old_spectral_norm.pt",
        {"model": old.state_dict(), "run": {"y": old(torch.ones(3))}},
    )


def write_amplifier():
    """The model of docs/streams.md."""
    torch.manual_seed(0)
    model = nn.ModuleDict({"rec": nn.LSTM(1, 12), "lin": nn.Linear(12, 1)})
    x = torch.randn(600, 1, 1)
    save("amplifier.pt", model.state_dict())
    save("amplifier_run.pt", {"run": {"x": x, "y": model.lin(model.rec(x)[0]) + x}})


def write_as_from_a_gpu():
    """A file differs only in the device that it names for each storage."""
    torch.serialization.register_package(0, lambda _: "cuda:1", lambda *_: None)
    save_in_both_formats("fits.cuda", small_model().state_dict())
    assert b"cuda:1" in (folder / "fits.cuda.zip.pt").read_bytes()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write_state_dicts()
    write_unusual_files()
    write_prefixes()
    write_other_formats()
    write_runs()
    write_norms()
    write_amplifier()
    write_as_from_a_gpu()
