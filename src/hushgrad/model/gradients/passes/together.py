"""One backward pass for a block of people, by book-keeping (Bu, Wang, Zha and Karypis, arXiv 2210.00038).

`vmap` runs the model as if on one person, so nothing in it can mix people. Where a function that has a rule
uses a trained weight, its input and its output's gradient are kept. For any other use, as in a norm layer,
each person has a stand-in for the weight, whose gradient is their own. A weight's uses are then added up.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.func import vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from hushgrad.base.buffers import Array
from hushgrad.model.gradients.losses import keywords
from hushgrad.model.gradients.passes.layers import RULES, Rule, bias_gradients
from hushgrad.model.gradients.passes.masks import MaskQuestions
from hushgrad.model.gradients.passes.on_gpu import in_fixed_order
from hushgrad.model.gradients.per_person import SetupError
from hushgrad.model.gradients.rows.case import Case, leaves, refilled
from hushgrad.model.weights.arrays import to_numpy

# A batch holds about this many values of gradients (16 MB).
GRADIENT_VALUES = 2**22


class Output(NamedTuple):
    """The form of what a call that has a rule gives for one person."""

    shape: torch.Size
    dtype: torch.dtype


class _Use(NamedTuple):
    """Such a call, for the whole block."""

    rule: Rule
    inputs: Tensor
    output_gradients: Tensor


class Together:
    """The gradients of a block. Each tensor of `block` has an axis of people before that of their rows.

    Rules apply to the calls whose outputs are `expected`, as an earlier block's `outputs` foretell them.
    At the places that were `misled` about their mask, the gradients are wrong.
    """

    def __init__(
        self,
        loss_of: Callable[[Case], Tensor],
        weights: dict[str, Tensor],
        block: Case,
        expected: Sequence[Output],
    ) -> None:
        self._weights, columns, book = weights, leaves(block), _Bookkeeper(weights)
        self._people, self._device = len(columns[0]), columns[0].device
        stand_ins = [self._for_each(weight.detach()) for weight in weights.values()]
        # Added to the outputs, these get their gradient, whatever later layers overwrite.
        zeros = [
            self._for_each(columns[0].new_zeros((), dtype=dtype).expand(shape)) for shape, dtype in expected
        ]
        # A mask that hides nothing is the same for all, so the model is free to branch on it.
        shared: Any = block.mask if block.hides_nothing else None

        def person_loss(*tensors: Tensor) -> tuple[Tensor, ...]:
            rest = iter(tensors)
            own = [
                column[0] if column is shared else each for column, each in zip(columns, rest, strict=False)
            ]
            book.stand_ins, book.zeros = dict(zip(book.names, rest, strict=False)), list(rest)
            case = refilled(block, own)
            questions = MaskQuestions(case.mask)
            with book, questions if case.mask is not None and shared is None else nullcontext():
                loss = loss_of(case)
            return (
                loss,
                reduce(torch.logical_or, questions.asked, torch.tensor(False, device=self._device)),
                *(rule.input for rule in book.rules.values()),
            )

        # The fused kinds of attention have no rule in `vmap`.
        with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            losses, misled, *inputs = vmap(person_loss, randomness="different")(*columns, *stand_ins, *zeros)
        wanted = [*(zeros[turn] for turn in book.rules), *stand_ins, *weights.values()]
        found: Iterator[Any] = iter(torch.autograd.grad(losses.sum(), wanted, allow_unused=True))
        self.outputs, self.misled = book.outputs, to_numpy(misled)
        self._uses: dict[str, list[_Use]] = {name: [] for name in weights}
        kept = list(zip(book.rules.values(), inputs, found, strict=False))
        self._own = {name: gradient for name in weights if (gradient := next(found)) is not None}
        for rule, before, after in (each for each in kept if each[2] is not None):
            self._uses[book.names[id(rule.weight)]].append(_Use(rule, before.detach().to(after.dtype), after))
            if (name := book.names.get(id(rule.bias))) is not None:
                term = bias_gradients(rule, after)
                self._own[name] = self._own[name] + term if name in self._own else term
        if any(unseen is not None for unseen in found):
            raise SetupError("the model uses a weight where a block cannot keep people's gradients apart")

    @property
    def held_values(self) -> int:
        """How many values the gradients that have no rule take for each person."""
        return sum(self._weights[name].numel() for name in self._own)

    def batches(self, taken: Array) -> Iterator[dict[str, Any]]:
        """For the people at the places that are `taken`. No shape in the arithmetic depends on which."""
        short = {name: part for name in self._weights if (part := self._short(name)) is not None}
        formed = sum(weight.numel() for name, weight in self._weights.items() if name not in short)
        most = power_of_two(GRADIENT_VALUES // max(formed, 1))
        for start in range(0, self._people, most):
            places = slice(start, start + most)
            if (here := taken[places].nonzero()[0]).size:
                index = torch.from_numpy(here).to(self._device)
                with in_fixed_order(self._device):
                    batch = {
                        name: short[name][start + here]
                        if name in short
                        else to_numpy(self._whole(name, places).index_select(0, index))
                        for name in self._weights
                    }
                yield batch

    def _for_each(self, tensor: Tensor) -> Tensor:
        return tensor.expand(self._people, *tensor.shape).requires_grad_()

    def _short(self, name: str) -> Any:
        if len(self._uses[name]) != 1 or name in self._own:
            return None
        rule, inputs, output_gradients = self._uses[name][0]
        return rule.short(inputs, output_gradients)

    def _whole(self, name: str, places: slice) -> Tensor:
        terms = [rule.whole(before[places], after[places]) for rule, before, after in self._uses[name]]
        if name in self._own:
            terms.append(self._own[name][places])
        if not terms:
            return self._for_each(torch.zeros_like(self._weights[name]))[places]
        return reduce(torch.add, terms)


class _Bookkeeper(TorchFunctionMode):
    """Sees every use of a trained weight, in its own module or anywhere else."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.names = {id(weight): name for name, weight in weights.items()}
        self.stand_ins: dict[int, Tensor] = {}
        self.zeros: list[Tensor] = []
        self.outputs: list[Output] = []
        self.rules: dict[int, Rule] = {}  # by their turn among the outputs

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = keywords(func, kwargs)
        rule = RULES[func](*args, **options) if func in RULES else None
        if rule is not None and id(rule.weight) in self.names:
            rule.input = self._replaced(rule.input)
            bias = rule.bias.detach() if rule.bias is not None and id(rule.bias) in self.names else rule.bias
            outputs = rule.forward(rule.weight.detach(), bias)
            turn, form = len(self.outputs), Output(outputs.shape, outputs.dtype)
            self.outputs.append(form)
            if turn < len(self.zeros) and (self.zeros[turn].shape, self.zeros[turn].dtype) == form:
                self.rules[turn] = rule
                return outputs + self.zeros[turn]
        return func(*self._replaced(args), **{key: self._replaced(each) for key, each in options.items()})

    def _replaced(self, given: Any) -> Any:
        if type(given) in (tuple, list):
            return type(given)(map(self._replaced, given))
        return self.stand_ins.get(id(given), given)


def power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)
