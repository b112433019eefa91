"""Two outputs, in the forms that the detectors read. Each form is worked out once, on demand."""

import re
from functools import cached_property

from specparity.backends.values import Generation, Vocabulary
from specparity.judging.divergence import first_divergence
from specparity.judging.symptoms.alignment import Edit, align
from specparity.judging.symptoms.spellings import find_markers, is_eos
from specparity.judging.symptoms.units import PLACEHOLDER, Words


class Output:
    def __init__(self, generation: Generation, vocabulary: Vocabulary | None) -> None:
        self.ids = generation.token_ids
        self.pieces = generation.pieces
        self.finish_reason = generation.finish_reason
        #: Only where there are ids to ask it about.
        self.vocabulary = None if self.ids is None else vocabulary
        self.spelt = generation.text if self.pieces is None else "".join(self.pieces)

    def is_unk_id(self, token_id: int) -> bool:
        known = self.vocabulary
        # GPT-2 and its heirs use one id for both unk and EOS.
        if known is None or token_id in known.eos_ids:
            return False
        return token_id == known.unk_id or token_id < 0 or (known.size is not None and token_id >= known.size)

    @cached_property
    def reserved_ids(self) -> frozenset[int]:
        """The unk, EOS and other special ids in this output."""
        if self.vocabulary is None:
            return frozenset()
        special = {*self.vocabulary.special_ids, *self.vocabulary.eos_ids}
        return frozenset(token for token in set(self.ids or ()) if token in special or self.is_unk_id(token))

    @cached_property
    def body_ids(self) -> tuple[int, ...]:
        """The ids without the EOS that ends them."""
        ids = self.ids or ()
        if ids and self.vocabulary is not None and ids[-1] in self.vocabulary.eos_ids:
            return ids[:-1]
        return ids

    @cached_property
    def markers(self) -> list[re.Match[str]]:
        return list(find_markers(self.spelt or ""))

    @cached_property
    def closing_marker(self) -> re.Match[str] | None:
        """The EOS that is spelt out at the very end."""
        last = self.markers[-1] if self.markers else None
        return last if last and is_eos(last.group()) and not last.string[last.end() :].strip() else None

    @cached_property
    def text(self) -> str:
        """The text without its closing EOS, and with a placeholder for every other special token."""
        if self.vocabulary is not None and self.pieces is not None:
            # A caller's pieces may be out of step with its ids; what has no id is kept as it is.
            masked = [
                PLACEHOLDER if token in self.reserved_ids else piece
                for token, piece in zip(self.body_ids, self.pieces, strict=False)
            ]
            return "".join([*masked, *self.pieces[len(self.ids or ()) :]])
        spelt, parts, position = self.spelt or "", [], 0
        for marker in self.markers:
            parts.append(spelt[position : marker.start()])
            position = marker.end()
        parts += [] if self.closing_marker else [spelt[position:]]
        return PLACEHOLDER.join(parts)

    @cached_property
    def words(self) -> Words:
        return Words(self.text)


class Pair:
    def __init__(self, plain: Generation, speculative: Generation, vocabulary: Vocabulary | None) -> None:
        self.plain = Output(plain, vocabulary)
        self.speculative = Output(speculative, vocabulary)
        self.has_ids = self.plain.ids is not None and self.speculative.ids is not None
        #: Whether both have text, and the difference shows in it.
        self.has_text = (
            self.plain.spelt is not None
            and self.speculative.spelt is not None
            and self.plain.spelt != self.speculative.spelt
        )

    @property
    def differs(self) -> bool:
        if self.has_ids:
            return self.plain.ids != self.speculative.ids
        plain, speculative = self.plain, self.speculative
        if plain.ids is None and speculative.ids is None:
            return self.has_text
        # Beside text alone, the other side's closing EOS is no difference.
        return self.has_text and plain.text != speculative.text

    @cached_property
    def id_edits(self) -> list[Edit]:
        return align(self.plain.body_ids, self.speculative.body_ids) if self.has_ids else []

    @cached_property
    def word_edits(self) -> list[Edit]:
        return align(self.plain.words.units, self.speculative.words.units) if self.has_text else []

    @cached_property
    def shared_characters(self) -> int:
        diverged_at = first_divergence(self.plain.text, self.speculative.text)
        return len(self.plain.text) if diverged_at is None else diverged_at

    def texts_of(self, edit: Edit) -> tuple[str, str]:
        """What a word edit removed and added, spaces included."""
        return (
            self.plain.words.between(edit.plain_start, edit.plain_stop),
            self.speculative.words.between(edit.speculative_start, edit.speculative_stop),
        )
