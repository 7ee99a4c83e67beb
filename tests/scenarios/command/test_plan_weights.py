"""`weightpool plan` measures model files. Their tensors are holes, so large ones cost nothing."""

import json
import os
import struct

import pytest
from harness import GIB, MIB

UINT16 = 2


def write_sparse(path, header, tensor_bytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header)
    os.truncate(path, len(header) + tensor_bytes)


def write_gguf(path, sizes, parts=None):
    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(sizes), 1 if parts else 0)
    if parts:
        header += text("split.count") + struct.pack("<IH", UINT16, parts)
    for number, size in enumerate(sizes):
        header += text(f"t{number}") + struct.pack("<IQIQ", 1, size // 4, 0, sum(sizes[:number]))
    write_sparse(path, header + bytes(-len(header) % 32), sum(sizes))


def write_safetensors(path, size):
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"__metadata__": {"format": "pt"}, path.stem: tensor}).encode()
    write_sparse(path, struct.pack("<Q", len(header)) + header, size)


@pytest.fixture
def models(host):
    """The folder of the plan's file, which is not the working one."""
    (host.root / "models").mkdir()
    return host.root / "models"


def run_plan(host, *paths):
    stages = [{"name": f"s{n}", "gpu": 0, "weights": str(path)} for n, path in enumerate(paths)]
    (host.root / "models/plan.json").write_text(json.dumps({"gpus": ["1TiB"], "stages": stages}))
    return host.cli("plan", "models/plan.json", "--json", check=False)


def measured(host, *paths):
    process = run_plan(host, *paths)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)["gpus"][0]["weights_bytes"]


def refusal(host, path):
    process = run_plan(host, path)
    assert process.returncode == 2
    assert "line 1, stage 's0': weights: " in process.stderr
    return process.stderr


def test_a_gguf_file_counts_without_its_header(host, models):
    write_gguf(models / "a.gguf", [5 * GIB, 3 * MIB])
    assert measured(host, "a.gguf") == measured(host, models / "a.gguf") == 5 * GIB + 3 * MIB


def test_stages_without_a_model_share_a_file_that_both_name(host, models):
    write_gguf(models / "a.gguf", [GIB])
    write_gguf(models / "b.gguf", [GIB])
    (models / "link").symlink_to("a.gguf")
    assert measured(host, "a.gguf", "./link", "b.gguf") == 2 * GIB


def test_a_split_gguf_file_counts_with_all_of_its_parts(host, models):
    for part, sizes in enumerate([[], [GIB], [MIB, MIB]], 1):
        write_gguf(models / f"blobs/{part}", sizes, parts=3)
        (models / f"a-0000{part}-of-00003.gguf").symlink_to(f"blobs/{part}")
    assert measured(host, "a-00001-of-00003.gguf") == GIB + 2 * MIB
    assert "one of 3 parts" in refusal(host, "blobs/2")
    (models / "blobs/3").unlink()
    assert "a-00003-of-00003.gguf: No such file" in refusal(host, "a-00001-of-00003.gguf")


def test_a_folder_counts_its_safetensors_files_and_nothing_else(host, models):
    write_safetensors(models / "hf/one.safetensors", 5 * GIB)
    write_safetensors(models / "hf/two.safetensors", MIB)
    write_sparse(models / "hf/pytorch_model.bin", b"PK", GIB)
    write_sparse(models / "hf/._one.safetensors", b"", 4096)
    assert measured(host, "hf") == measured(host, "hf/") == 5 * GIB + MIB
    assert measured(host, "hf/two.safetensors") == MIB


def test_an_index_decides_which_files_count(host, models):
    for name in ("one", "two", "consolidated"):
        write_safetensors(models / f"hf/{name}.safetensors", GIB)
    files = {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"}
    index = models / "hf/model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    assert measured(host, "hf") == 2 * GIB
    (models / "hf/two.safetensors").unlink()
    assert "two.safetensors: No such file" in refusal(host, "hf")
    index.write_text("{")
    assert "no valid weight_map" in refusal(host, "hf")


@pytest.mark.parametrize("first", [0, 1])
def test_shards_count_together_and_none_may_be_missing(host, models, first):
    names = [f"hf/model-0000{first + n}-of-00003.safetensors" for n in range(3)]
    for name in names:
        write_safetensors(models / name, GIB)
    write_safetensors(models / "hf/draft-00001-of-00001.safetensors", MIB)
    assert measured(host, names[0]) == 3 * GIB
    assert measured(host, "hf") == 3 * GIB + MIB
    (models / names[2]).unlink()
    for path in ("hf", names[0]):
        assert "only 2 of its 3 parts" in refusal(host, path)


def test_a_count_of_parameters_is_not_silently_taken_for_bytes(host, models):
    assert "stage 's0': weights: taken as 70 bytes" in run_plan(host, "70B").stderr
    assert not run_plan(host, "70GB").stderr


def test_an_unfinished_download_is_refused(host, models):
    write_gguf(models / "a.gguf", [GIB, GIB])
    write_safetensors(models / "hf/one.safetensors", GIB)
    for path in ("a.gguf", "hf/one.safetensors"):
        os.truncate(models / path, MIB)
    assert "a.gguf: it is cut short" in refusal(host, "a.gguf")
    assert "one.safetensors: it is cut short" in refusal(host, "hf")


def test_what_is_no_model_is_refused(host, models):
    (models / "pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    (models / "empty").touch()
    os.mkfifo(models / "pipe")
    assert "neither a GGUF nor a safetensors file" in refusal(host, "pointer.gguf")
    assert "holds no .safetensors file" in refusal(host, ".")
    assert "empty" in refusal(host, "empty")
    assert "not a regular file" in refusal(host, "pipe")
    assert "neither a size such as 60GiB nor a path" in refusal(host, "60GiBs")
