import pytest

from specparity.backends import Request
from specparity.backends.openai.by_bias import follow_by_bias

REQUEST = Request(prompt_ids=(1,), max_tokens=3, options={"repetition_penalty": 1.5})


def engine(gap, takes_bias=True):
    rows = [{10: 0.0, 11: -30.0}, {20: 0.0, 21: -gap}, {30: 0.0, 31: -30.0}]

    def decode(request):
        bias = request.options.get("logit_bias", {}) if takes_bias else {}
        return [
            max(row, key=lambda id_: row[id_] + bias.get(str(id_), 0)) for row in rows[: request.max_tokens]
        ]

    return decode


@pytest.mark.parametrize(
    ("gap", "regret", "exact"), [(0.0005, 0, True), (0.2, 0.15, True), (5, 4, False), (1e9, 16, False)]
)
def test_the_regret_is_the_largest_bias_that_is_too_little(gap, regret, exact):
    first, second = follow_by_bias(engine(gap), REQUEST, (10, 21, 30))
    assert (first.regret, second.regret, second.exact, second.top[0].token_id) == (0, regret, exact, 20)


def test_a_server_that_ignores_the_bias_gives_no_scores():
    assert follow_by_bias(engine(0.0005, takes_bias=False), REQUEST, (10, 21, 30)) is None
