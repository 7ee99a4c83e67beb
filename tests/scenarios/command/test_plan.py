"""`weightpool plan`: its output, its prefixes, its policy and its exit status.

The sums and the parser's every refusal are in tests/unit/test_plan_*.c.
"""

import json
import os
import shlex
import subprocess
import sys

import pytest
from harness import COMMAND, DEADLINE, GIB, MIB, wait_until

PLAN = """\
max_memory_fraction: 0.95          # per GPU
gpus: [80GiB, 80GiB]
stages:
  - {name: thinker, gpu: [0, 1], tp_size: 2, model: qwen, weights: 60GiB, memory: 20%,
     stream_to: [talker, vocoder]}
  - {name: talker, gpu: 0, replicas: 3, model: tts, weights: 2GiB, memory: 0.1}
  - {name: vocoder, gpu: 1, weights: 512MiB}
  - {name: tokenizer}              # no GPU
"""
ONE_STAGE = "gpus: [8GiB]\nstages: [{name: a, gpu: 0, memory: 1GiB}]\n"


def run_plan(host, text, *flags, status=0, **options):
    """The file lies in another folder than the working one."""
    path = host.root / "plans/plan.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    process = host.cli("plan", "plans/plan.yaml", *flags, check=False, **options)
    assert process.returncode == status, process.stderr
    return process


def report_of(host, text, **options):
    return json.loads(run_plan(host, text, "--json", **options).stdout)


def write_program(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_the_text_says_what_each_gpu_holds_and_how_to_start_each_stage(host):
    assert run_plan(host, PLAN).stdout.splitlines() == [
        "GPU 0: 80.00 GiB, limit 76.00 GiB",
        "  [####################=========================..   ] 90%",
        "  total 72.00 GiB with sharing (# weights 32.00 GiB, = private 40.00 GiB),"
        " 76.00 GiB without",
        "  thinker (rank 0 of 2): weights 30.00 GiB, 1 x 16.00 GiB private;"
        " more replicas that fit: 0",
        "  talker: weights 2.00 GiB, 3 x 8.00 GiB private; more replicas that fit: 0",
        "  thinker streams to talker: same GPU",
        "  thinker streams to vocoder: not on this GPU",
        "",
        "GPU 1: 80.00 GiB, limit 76.00 GiB",
        "  [###################==========..................   ] 58%",
        "  total 46.50 GiB with sharing (# weights 30.50 GiB, = private 16.00 GiB),"
        " 46.50 GiB without",
        "  thinker (rank 1 of 2): weights 30.00 GiB, 1 x 16.00 GiB private;"
        " more replicas that fit: 0",
        "  vocoder: weights 0.50 GiB, 1 x no budget",
        "  no budget, so the total is too low: vocoder",
        "",
        "Start thinker (1 replica) with:",
        "  env CUDA_VISIBLE_DEVICES=0,1 weightpool run --model qwen --memory-limit 20% --",
        "Start talker (3 replicas) with:",
        "  env CUDA_VISIBLE_DEVICES=0 weightpool run --model tts --memory-limit 10% --",
        "Start vocoder (1 replica) with:",
        "  env CUDA_VISIBLE_DEVICES=1 weightpool run --",
        "Start tokenizer (1 replica, no GPU) with:",
        "  env CUDA_VISIBLE_DEVICES= weightpool run --",
        "",
        "The plan fits.",
    ]


def test_the_json_says_the_same(host):
    report = report_of(host, PLAN.replace("replicas: 3", "replicas: 1"))
    first, second = report["gpus"]
    assert (report["fits"], report["policy"]) == (True, None)
    assert (first["limit_bytes"], first["total_bytes"]) == (76 * GIB, 56 * GIB)
    assert [(stage["name"], stage["more_replicas"]) for stage in first["stages"]] == [
        ("thinker", 1),
        ("talker", 2),
    ]
    assert second["stages_without_budget"] == ["vocoder"]
    assert second["stages"][1]["memory_bytes"] is None
    thinker, _, _, tokenizer = report["stages"]
    assert (thinker["gpus"], thinker["same_gpu_targets"]) == ([0, 1], ["talker"])
    assert shlex.split(thinker["prefix"]) == thinker["prefix_words"]
    assert (tokenizer["gpus"], tokenizer["more_replicas"]) == ([], None)


@pytest.mark.parametrize(
    "name", ["Base \U0001f469\u200d\U0001f3a8 \u2705", "\\ud83d\\udc69", "\\\U0010fffd"]
)
@pytest.mark.parametrize("start", ["", "\ufeff"], ids=["plain", "byte order mark"])
def test_a_name_survives_the_escapes_of_a_json_writer(host, name, start):
    plan = {"gpus": ["80GiB"], "stages": [{"name": name, "gpu": 0, "memory": 0.1}]}
    assert report_of(host, start + json.dumps(plan, indent=1))["stages"][0]["name"] == name


def test_a_plan_that_does_not_fit_names_the_gpu_the_total_and_the_limit(host):
    text = PLAN.replace("replicas: 3", "replicas: 4")
    process = run_plan(host, text, status=1)
    assert process.stderr == (
        "weightpool: GPU 0 does not fit: the total is 80.00 GiB and the limit 76.00 GiB,"
        " 4096 MiB too much\n"
    )
    assert "!!!] 100%" in process.stdout and "The plan fits" not in process.stdout
    report = report_of(host, text, status=1)
    assert (report["fits"], [gpu["fits"] for gpu in report["gpus"]]) == (False, [False, True])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gpu: [0, 1]", "gpu: 0", "line 4, stage 'thinker': gpu is a single GPU"),
        ("gpu: [0, 1]", "gpu: [0]", "line 4, stage 'thinker': gpu is a list of 1"),
        ("gpu: [0, 1]", "gpu: [1, 1]", "line 4, stage 'thinker': GPU 1 is repeated"),
        ("gpu: 1,", "gpu: 2,", "line 7, stage 'vocoder': unknown GPU 2"),
        ("name: tokenizer", "name: talker", "line 8, stage 'talker': the name is repeated"),
        ("[talker,", "[walker,", "line 5, stage 'thinker': stream_to: unknown target 'walker'"),
        ("replicas:", "copies:", "line 6, stage 'talker': unknown key 'copies'"),
        ("replicas:", "policy:", "line 6, stage 'talker': misplaced key 'policy'"),
        ("gpus:", "gpu:", "line 2: misplaced key 'gpu'"),
        ("2GiB", "tts.gguf", "line 6, stage 'talker': weights: neither a size"),
    ],
)
def test_a_wrong_file_is_named_with_its_line_and_stage(host, old, new, message):
    process = run_plan(host, PLAN.replace(old, new), "--json", status=2)
    assert process.stdout == ""
    assert process.stderr.startswith(f"weightpool: plans/plan.yaml, {message}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected one FILE"),
        (["a", "b"], "expected one FILE"),
        (["nothing.yaml"], "nothing.yaml: No such file"),
        (["."], "Is a directory"),
        (["/dev/null"], "empty"),
        (["/dev/zero"], "larger than 1 MiB"),
    ],
)
def test_what_is_no_plan_is_refused(host, arguments, message):
    process = host.cli("plan", *arguments, check=False)
    assert process.returncode == 2 and message in process.stderr


def test_control_characters_from_the_file_do_not_reach_the_terminal(host):
    process = run_plan(host, 'stages: [{name: a, "\\e[2J": 1}]', status=2)
    assert "\\x1b[2J" in process.stderr and "\x1b" not in process.stderr


AS_JSON = {
    "max_memory_fraction": 0.95,
    "gpus": [80 * GIB, "80GiB"],
    "policy": None,
    "stages": [
        {"name": "thinker", "gpu": [0, 1], "tp_size": 2, "model": "qwen", "weights": 60 * GIB}
        | {"memory": 0.2, "stream_to": ["talker", "vocoder"]},
        {"name": "talker", "gpu": [0], "replicas": 3.0, "model": "tts", "weights": "2GiB"}
        | {"memory": "10%"},
        {"name": "vocoder", "gpu": 1, "weights": "0.5GiB"},
        {"name": "tokenizer", "gpu": None},
    ],
}
VARIANTS = {
    "CRLF": PLAN.replace("\n", "\r\n"),
    "BOM": "\ufeff" + PLAN,
    "UTF-16": PLAN.encode("utf-16"),
    "lower-case units": PLAN.replace("GiB", "gib"),
    "upper-case units": PLAN.replace("GiB", " GIB"),
    "quoted numbers": PLAN.replace("0.95", "'0.95'")
    .replace(": 3", ': "3"')
    .replace("[0, 1]", "['0', \"1\"]")
    .replace("0.1}", '"0.1"}'),
    "exponents": PLAN.replace("0.95", "9.5E-01").replace("2GiB", "2.147483648e+9"),
    "document marks": f"%YAML 1.1\n---\n{PLAN}...\n---\n",
    "JSON": json.dumps(AS_JSON, separators=(",", ":")),
    "JSON with tabs": json.dumps(AS_JSON, indent="\t"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_another_spelling_gives_the_same_result(host, variant):
    assert report_of(host, VARIANTS[variant]) == report_of(host, PLAN)


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_plan_may_come_through_a_pipe(host, name):
    write_program(host.root / "accept", "exit 0")
    text = ONE_STAGE + "policy: ./accept"
    output = subprocess.check_output(
        [COMMAND, "plan", name], input=text, text=True, cwd=host.root, timeout=DEADLINE
    )
    assert output.endswith("The plan fits.\n")


def test_by_default_the_gpus_are_the_visible_ones_as_cuda_sees_them(host):
    host.configure(gpus=3, nvml_reserved=256 * MIB)
    uuids = [gpu["uuid"] for gpu in host.card.statistics()["gpus"]]
    mask = {"CUDA_VISIBLE_DEVICES": "2,0"}
    report = report_of(host, "stages: [{name: a, gpu: [1, 0], tp_size: 2}]", env=mask)
    assert [(gpu["uuid"], gpu["capacity_bytes"]) for gpu in report["gpus"]] == [
        (uuids[2], 4 * GIB),
        (uuids[0], 4 * GIB),
    ]
    assert f"CUDA_VISIBLE_DEVICES={uuids[0]},{uuids[2]} " in report["stages"][0]["prefix"]
    process = run_plan(host, "stages: [{name: a, gpu: 2}]", status=2, env=mask)
    assert "unknown GPU 2: this process sees 2 GPUs" in process.stderr


def test_without_a_gpu_only_a_plan_that_needs_one_must_list_them(host):
    mask = {"CUDA_VISIBLE_DEVICES": ""}
    assert report_of(host, "stages: [{name: a}]", env=mask)["gpus"] == []
    process = run_plan(host, "stages: [{name: a, gpu: 0}]", status=2, env=mask)
    assert "no GPU is visible" in process.stderr and "gpus: [" in process.stderr


def run_with_prefix(host, prefix, *command):
    path = {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    return host.run("sh", "-c", f"{prefix} {shlex.join(command)}", preload=False, env=path)


@pytest.mark.parametrize(
    "model", ["plain", 'it\'s a $(touch hit) `touch hit`; * \\ "x" ~ #', "--help", "Grüße 模型"]
)
def test_a_prefix_brings_the_stages_settings_through_a_shell(host, model):
    stage = {"name": "a", "gpu": [2, 0], "tp_size": 2, "model": model, "memory": "1536MiB"}
    text = json.dumps({"gpus": 3 * ["8GiB"], "stages": [stage]})
    prefix = report_of(host, text)["stages"][0]["prefix"]
    assert f"\n  {prefix}\n" in run_plan(host, text).stdout
    names = ["CUDA_VISIBLE_DEVICES", "WEIGHTPOOL_MODEL", "WEIGHTPOOL_MEMORY_LIMIT"]
    seen = run_with_prefix(host, prefix, "printenv", *names).stdout
    assert seen.splitlines() == ["2,0", model, "1536MiB"]
    assert not (host.root / "hit").exists()


SHOW_FREE_MEMORY = """
from harness.gpu import Gpu
gpu = Gpu()
gpu.use(0)
print(gpu.device_uuid(), gpu.memory_info()[0])
"""


def test_a_process_started_with_a_prefix_gets_the_plans_gpu_and_budget(host):
    host.configure(gpus=2)
    report = report_of(host, "stages: [{name: a, gpu: 1, memory: 12.5%}]")
    prefix, gpu = report["stages"][0]["prefix"], report["gpus"][1]
    uuid, free = run_with_prefix(
        host, prefix, sys.executable, "-c", SHOW_FREE_MEMORY
    ).stdout.split()
    assert (uuid, int(free)) == (gpu["uuid"], gpu["stages"][0]["memory_bytes"])


def test_the_policy_beside_the_plan_gets_the_json(host):
    write_program(host.root / "plans/check plan", "cat >received")
    report = report_of(host, PLAN + "policy: ./check plan")
    assert report["policy"] == {"accepted": True, "output": ""}
    assert json.loads((host.root / "received").read_text()) == report | {"policy": None}


@pytest.mark.parametrize(
    ("ending", "how"), [("exit 3", "exit status 3"), ("kill -TERM $$", "signal 15")]
)
def test_the_policy_may_reject_a_plan_that_fits(host, ending, how):
    write_program(host.root / "plans/check", f"echo too; echo 'many stages' >&2; {ending}")
    process = run_plan(host, ONE_STAGE + "policy: check", "--json", status=1)
    assert process.stderr.splitlines() == [
        f"weightpool: the policy rejected the plan ({how})",
        "weightpool: policy: too",
        "weightpool: policy: many stages",
    ]
    report = json.loads(process.stdout)
    assert report["fits"] and report["policy"]["accepted"] is False


def test_a_policy_cannot_accept_a_plan_that_does_not_fit(host):
    run_plan(host, ONE_STAGE.replace("1GiB", "9GiB") + "policy: 'true'", status=1)


def test_a_policy_may_leave_a_large_plan_unread_and_say_a_lot(host):
    write_program(host.root / "plans/check", "yes | head -c 1000000")
    stages = [{"name": f"stage {number}", "gpu": 0} for number in range(1000)]
    text = json.dumps({"gpus": ["8GiB"], "policy": "./check", "stages": stages})
    assert report_of(host, text)["policy"]["accepted"]


@pytest.mark.parametrize("policy", ["./missing", "./plan.yaml", "true; touch hit"])
def test_a_policy_that_cannot_start_makes_the_file_wrong(host, policy):
    process = run_plan(host, ONE_STAGE + f"policy: {policy}", status=2)
    assert "line 3: cannot run the policy" in process.stderr
    assert not (host.root / "hit").exists()


@pytest.mark.slow
def test_a_policy_that_hangs_is_ended_and_rejects(host):
    write_program(host.root / "plans/check", "sleep 1000; exit 0")
    process = run_plan(host, ONE_STAGE + "policy: ./check", status=1)
    assert "no answer within 10 s" in process.stderr
    wait_until(lambda: not host.orphans(), "the policy's processes to end")
