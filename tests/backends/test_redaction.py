import pytest

from specparity.backends.redaction import Redactor, without_credentials


@pytest.mark.parametrize(
    "said",
    ["invalid draft token=151643210", "next_token=tensor([5])", "num_draft_token=None", "key=layers.0.attn"],
)
def test_an_error_keeps_the_model_s_tokens_and_keys(said):
    assert Redactor().prose(said) == said


@pytest.mark.parametrize(
    "said",
    ["HF_TOKEN=hush", "access_token=hush", "token=hush1234567890", "{'api_key': 'hush'}", "--hf-token hush"],
)
def test_an_error_loses_its_credentials(said):
    assert "hush" not in Redactor().prose(said)


def test_a_request_loses_its_credentials_at_any_depth_and_nothing_else():
    kept = {"bad_words": ["Bearer x", "ssh://git@example.com"], "guided_json": {"password": "string"}}
    options = {
        "metadata": [{"api_key": "hush", "user": "u"}],
        "headers": ["Authorization: Bearer hush", "Accept: */*"],
        "transfer": {"url": "redis://u:hush@h"},
    }
    rest = {"metadata": [{"user": "u"}], "headers": ["Accept: */*"], "transfer": {}}
    assert without_credentials(options | kept) == rest | kept
