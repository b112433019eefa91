"""Whether a head is stored as its quantisation config says. If not, an engine can drop it without a word."""

import re
from collections.abc import Collection, Iterator

from specparity.doctor.model import ModelFiles
from specparity.doctor.modules import FUSED, Module
from specparity.doctor.remarks import Checked, Problem, Remarks, Unchecked
from specparity.doctor.schemes import Claims, Scheme, read_scheme
from specparity.reporting.wording import counted, listed

_KIND = "head_quantisation"
# Embeddings, output heads and routers, which engines keep in full precision whether listed or not.
_NEVER_CLAIMED = re.compile(
    r"embed|lm_head|shared_head|norm|conv|router|indexer|\b(gate|shared_expert_gate)$"
)
_RESTORE = "Restore them from the unquantised checkpoint."


def check_quantisation(model: ModelFiles, head: Collection[Module]) -> Remarks:
    linear = [m for m in head if len(m.weight.shape) > 1 and not _NEVER_CLAIMED.search(m.name)]
    scheme = read_scheme(model)
    if scheme is None:
        if quantised := [module.name for module in linear if module.quantised]:
            message = f"{model.name} has no quantisation config, but stores quantised: {listed(quantised)}."
            yield Problem(_KIND, "error", message, f"{_RESTORE} Or restore the quantization_config.")
    elif scheme.claims is None:
        # A head left in full precision works only if the config exempts it.
        yield Unchecked(
            f"The head's quantisation: specparity cannot tell what a {scheme.name!r} config exempts.",
            decisive=not all(module.quantised for module in linear),
        )
    elif problems := list(_problems(scheme, scheme.claims, linear)):
        yield from problems
    else:
        quantised_count = sum(module.quantised for module in linear)
        yield Checked(
            f"{quantised_count:,} of the head's {counted(len(linear), 'linear module')} are quantised, "
            f"as its {scheme.name} config says."
        )


def _problems(scheme: Scheme, claims: Claims, linear: list[Module]) -> Iterator[Problem]:
    unlisted = [
        module.name for module in linear if not module.quantised and all(map(claims, _aliases(module)))
    ]
    exempt = f"Exempt them under {scheme.exemptions}"
    if "FP4" in scheme.name.upper() and "mtp.fc" in unlisted:
        unlisted.remove("mtp.fc")
        message = f"mtp.fc is in full precision, and the {scheme.name} config does not exempt it."
        yield Problem(
            _KIND, "warning", message, f"vLLM 0.32 allows for this. Else list it in {scheme.exemptions}."
        )
    if unlisted:
        inferred = " (Given no list at all, vLLM 0.32 infers one.)" if scheme.name in ("gptq", "awq") else ""
        message = (
            f"The {scheme.name} config says these modules of the head are quantised, but they are stored "
            f"in full precision: {listed(unlisted)}. An engine can then start without loading them, and "
            "accept no drafts."
        )
        yield Problem(_KIND, "error", message, f"{exempt}, or quantise them too.{inferred}")
    if named := [module.name for module in linear if module.quantised and claims(module.name) is False]:
        message = f"The {scheme.name} config exempts modules of the head that are quantised: {listed(named)}."
        yield Problem(
            _KIND, "error", message, f"{_RESTORE} Or stop exempting them under {scheme.exemptions}."
        )
    if unscaled := [module.name for module in linear if module.quantised and not module.has_scale]:
        message = f"Quantised modules of the head have no scales: {listed(unscaled)}."
        yield Problem(
            _KIND, "error", message, f"Quantise the head again, or restore them unquantised. {exempt} then."
        )


def _aliases(module: Module) -> set[str]:
    """Engines ask about fused projections and about all experts at once, so a config may name those."""
    parent = module.name.removesuffix(module.leaf)
    names = {module.name, *(parent + fused for fused, parts in FUSED.items() if module.leaf in parts)}
    before, experts, _ = module.name.partition(".experts.")
    return names | {f"{before}.experts", f"{before}.experts.0.down_proj"} if experts else names
