import json
import re

import pytest
from click.testing import CliRunner

from specparity.backends import UsageError
from specparity.cli import main
from specparity.gate.gate_file import load_gate
from specparity.gate.scoping import check_machine, make_scope
from support.bundles import bundle_of, report_of
from support.commands import write_cases

MATRIX = """
[matrix]
models = ["tiny:llama", "tiny:qwen2"]
specs = ["ngram", {method = "draft", k = 2}]
dtypes = ["fp32", "bf16"]
suites = ["smoke", "lists"]
[engines.transformers]
[engines.next]
backend = "vllm"
models = { chat = "org/chat-v2" }
options = { max-model-len = 512 }
option_sets = { eager = { enforce_eager = true, env = { A = 1 } }, compiled = {} }
"""
ENGINE = "[engines.transformers]\n"
SEARCH = ENGINE + "suites = []\nfuzz_budget = 1\n"


@pytest.fixture
def load(tmp_path):
    def load(text, version="version = 1\n"):
        (tmp_path / "gate.toml").write_text(version + text)
        return load_gate(str(tmp_path / "gate.toml"))

    return load


def test_the_example_is_a_gate_and_a_dry_run_counts_its_starts(tmp_path):
    def invoke(*words):
        return CliRunner().invoke(
            main, ["gate", str(tmp_path / "g.toml"), "--out", str(tmp_path / "out"), *words]
        )

    assert [invoke("--init").exit_code, invoke("--init").exit_code] == [0, 2]
    plan = json.loads(invoke("--dry-run", "--json").stdout)
    assert (len(plan["cells"]), plan["engine_starts"], (tmp_path / "out").exists()) == (2, 6, False)

    text = (tmp_path / "g.toml").read_text()
    (tmp_path / "g.toml").write_text(re.sub(r"(?m)^# (?=\[|(?!baseline|bundles|cases)\w+ = )", "", text))
    assert len(load_gate(str(tmp_path / "g.toml")).cells) == 7


def test_axes_multiply_and_an_engine_overrides_them(load):
    cells = {cell.id: cell for cell in load(MATRIX).cells}
    assert len(cells) == 8
    setup = cells["next / chat / bfloat16 / eager"].config.setup
    assert (setup.model, setup.env) == ("org/chat-v2", {"A": "1"})
    assert setup.options == {"max_model_len": 512, "enforce_eager": True}
    assert len({step.key for cell in cells.values() for step in cell.steps}) == 16


def test_the_default_is_standard_whose_parts_can_be_excluded(load):
    (cell,) = load(ENGINE + "[[exclude]]\nsuite = 'samplers'").cells
    assert (
        {"smoke", "stops", "scheduling"}
        <= set(cell.steps[0].suites) - {"samplers"}
        == set(cell.steps[0].suites)
    )
    assert list(cell.selection.brief) == cell.selection.fitted == list(cell.steps[0].suites[1:])
    (whole,) = load(ENGINE + f"suites = {list(cell.steps[0].suites)}").cells
    assert (whole.selection.brief, whole.steps[0].key == cell.steps[0].key) == ((), False)


def test_exclusions_and_floors_reach_specs_and_suites(load):
    cells = load(f"""{MATRIX}
        [[exclude]]
        backend = "vllm"
        [[exclude]]
        dtype = "bfloat16"
        [[exclude]]
        model = "*qwen*"
        spec = "draft"
        [[exclude]]
        spec = "ngram"
        suite = "lists"
        [[floor]]
        min_acceptance = "10%"
        [[floor]]
        spec = "draft"
        min_acceptance = 0.4
    """).cells
    steps = [[(step.method, step.suites, step.min_acceptance) for step in cell.steps] for cell in cells]
    ngram = ("ngram", ("smoke",), 0.1)
    assert steps == [[ngram, ("draft", ("smoke", "lists"), 0.4)], [ngram]]
    assert list(cells[1].config.specs) == ["ngram"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("basline = 'x'\n" + ENGINE, "basline: There is no such key here. Did you mean 'baseline'?"),
        (
            ENGINE + "baseline = 'x'",
            "engines.transformers.baseline: There is no such key here. It belongs at",
        ),
        (ENGINE + "[matrix]\nmodel = 'x'", "matrix.model: There is no such key here. Did you mean 'models'?"),
        ("[engines.vlm]", "engines.vlm.backend: There is no backend 'vlm'. Did you mean 'vllm'?"),
        ("[engines.hf-4.57]", 'A name with a dot goes in quotes: [engines."hf-4.57"]'),
        ("", "engines: The gate has no engine"),
        (ENGINE + "suites = ['smok']", "suites: There is no suite 'smok'. Did you mean 'smoke'?"),
        (ENGINE + "suites = []", "engines.transformers: It has no suites"),
        (ENGINE + "specs = ['ngarm']", "specs: There is no method 'ngarm'. Did you mean 'ngram'?"),
        (ENGINE + "specs = ['ngram:k=0']", "specs: ngram:k=0: k is the number"),
        (ENGINE + "dtypes = ['bfloat']", "dtypes: There is no dtype 'bfloat'. Did you mean"),
        (ENGINE + "models = []", "models: It is empty"),
        (ENGINE + "models = [1]", "models: It takes a list of strings"),
        (ENGINE + "max_tokens = 0", "max_tokens: It takes a whole number above 0"),
        (ENGINE + "strict = 'no'", "strict: It takes true or false"),
        (ENGINE + "cases = 'no.jsonl'", "cases: no.jsonl: No such file"),
        (ENGINE + "python = 'no/python'", "python: no/python: no such interpreter"),
        (ENGINE + "[matrix]\nmodels = './no'", "matrix.models: There is no ./no"),
        (
            ENGINE + "[[floor]]\nspec = 'ngam'\nmin_acceptance = 0.1",
            "floor[1].spec: 'ngam' matches nothing. Did",
        ),
        (ENGINE + "[[floor]]\nmin_acceptance = 30", "floor[1].min_acceptance: It takes a fraction"),
        (SEARCH + "[[floor]]\nmin_acceptance = 0.3", "floor[1]: ngram in transformers has a min_acceptance"),
        (SEARCH + "min_acceptance = 0.3", "only a search, which checks no floor"),
        (
            MATRIX + "fuzz_budget = 1\nmin_acceptance = 0.3\n[[exclude]]\nspec = 'ngram'\nsuite = '[sl]*'",
            "engines.next: ngram in next / chat",
        ),
        (ENGINE + "[[exclude]]\nspec = 'ngram'", "exclude: It leaves no cell"),
        (ENGINE + "[[waive]]\nkind = 'crash'", "waive[1].reason: A waiver needs a reason"),
        (ENGINE + "[[waive]]\nreason = 'all'", "waive[1]: Give the finding's `identity`"),
        (ENGINE + "[[waive]]\nkind = 'overun'\nreason = 'r'", "Did you mean 'overrun'?"),
        (ENGINE + "[[waive]]\nkind = 'hang'\nreason = 'r'\nexpires = '1/2/30'", "expires: It takes a date"),
        ("allow = ['refuse']\n" + ENGINE, "allow: 'refuse' cannot be allowed. Did you mean 'refused'?"),
        ("baseline = 'no.json'\n" + ENGINE, "no.json: No such file"),
        ("baseline = 'gate.toml'\n" + ENGINE, "gate.toml: This is not JSON"),
        ("baseline_engine = 'old'\n" + ENGINE, "baseline_engine: There is no engine 'old'"),
        ("bundles = '.'\n" + ENGINE, "bundles: . holds no bundle"),
        ("a = ", "This is not valid TOML"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(load, tmp_path, text, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        check_machine(make_scope(load(text), tmp_path / "out"), runs_here=True)


@pytest.mark.parametrize("line", ["env = ['HF_TOKEN=abc123']", "env.HF_TOKEN = ['abc123']"])
def test_a_mistake_does_not_show_a_secret(load, line):
    with pytest.raises(UsageError, match="It takes") as raised:
        load(ENGINE + line)
    assert "abc123" not in str(raised.value)


@pytest.mark.parametrize(("version", "said"), [("", "Begin the file with"), ("version = 2\n", "Upgrade")])
def test_the_file_carries_a_version(load, version, said):
    with pytest.raises(UsageError, match=said):
        load(ENGINE, version)


def test_a_steps_key_follows_its_cases_but_not_the_policy(load, tmp_path):
    def key(prompt, policy=""):
        write_cases(tmp_path / "cases.jsonl", {"prompt": prompt})
        return load(f"{policy}\n{ENGINE}cases = 'cases.jsonl'").cells[0].steps[0].key

    assert key("a") == key("a", "allow = ['refused']") != key("b")


def test_a_floor_of_zero_exempts_a_search(load):
    (cell,) = load(SEARCH + "min_acceptance = 0.3\n[[floor]]\nmin_acceptance = 0").cells
    assert [step.source for step in cell.steps] == ["fuzz"]


def test_shards_share_out_every_cell_once(load, tmp_path):
    gate = load(MATRIX)
    shards = [make_scope(gate, tmp_path, shard=f"{index}/3").cells for index in (1, 2, 3)]
    assert sorted(cell.id for cells in shards for cell in cells) == sorted(cell.id for cell in gate.cells)
    with pytest.raises(UsageError, match="from 1 to N"):
        make_scope(gate, tmp_path, shard="0/3")


def test_an_engine_takes_one_interpreter(load, tmp_path):
    with pytest.raises(UsageError, match="--python is given twice for the engine transformers"):
        make_scope(load(ENGINE), tmp_path, pythons=["old/python", "transformers=new/python"])


def test_a_bundle_needs_trust_and_an_engine(load, tmp_path):
    bundle_of(report_of(env={"LD_PRELOAD": "x.so"}), tmp_path / "kept")
    with pytest.raises(UsageError, match="set `trust_bundles = true`"):
        check_machine(make_scope(load(f"bundles = 'kept'\n{ENGINE}"), tmp_path / "out"), runs_here=True)
    orphan = load("bundles = 'kept'\n[engines.vllm]").cells[-1]
    assert (orphan.coordinates.engine, orphan.config, orphan.engine_starts) == (None, None, 0)
