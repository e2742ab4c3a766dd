"""Runs one model under eager attention and under isograd, and says how each scenario ended."""

import inspect
import warnings
from dataclasses import dataclass

import isograd
import torch
import transformers
from isograd.transformers_attention import attention_forward
from isograd.transformers_packing import KEYWORD

from . import tiny
from .scenarios import alone, candidate_inputs, plain, scenarios_of

# Of a tensor's largest value. Both sides are in f32, and a wrong mask errs by about 0.1.
TOLERANCE = 2e-4


@dataclass
class Seen:
    """What reached isograd in one scenario."""

    calls: int = 0
    positions: bool = False


def watch():
    """Register isograd behind a witness, so that the verdict need not take the package's word."""
    seen = Seen()

    def witness(layer, *arguments, **options):
        seen.calls += 1
        seen.positions |= options.get("position_ids") is not None
        # Positions that a layer keeps still show in the caller's **kwargs, if those get so far.
        named = inspect.signature(layer.forward).parameters
        seen.positions |= "position_ids" in named and KEYWORD in options
        return attention_forward(layer, *arguments, **options)

    isograd.register_transformers()
    transformers.AttentionInterface.register("isograd", witness)
    return seen


def brief(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def require_usable(results):
    """An infinity may be a masked logit, but a NaN compares with nothing."""
    if not results or any(tensor.isnan().any() for tensor in results.values()):
        raise ArithmeticError("no tensor to compare, or a NaN")
    return results


def difference(got, truth):
    """None if the results agree, or else what is wrong."""
    if got.keys() != truth.keys():
        return f"gives {sorted(got)}, not {sorted(truth)}"
    for name, expected in truth.items():
        if got[name].shape != expected.shape:
            return f"{name} has shape {tuple(got[name].shape)}"
        scale = expected.masked_fill(expected.abs() > 1e30, 0).abs().max()
        error = (got[name] - expected).masked_fill(got[name] == expected, 0).abs().max()
        if not error <= TOLERANCE * scale:
            return f"{name} errs by {error / scale:.2g} of its largest value"
    return None


def verdict_of_error(error, names):
    """A refusal is ours, and names the model and the way out."""
    text = str(error)
    ours = isinstance(error, NotImplementedError | ValueError) and text.startswith("isograd")
    helpful = any(name in text for name in names) and "attn_implementation=" in text
    return ("refused" if ours and helpful else "foreign error"), brief(error)


def tiny_model(kind, model_type):
    """A config, an eager model and inputs that work together, on the CPU."""
    defaults = kind.config_class or transformers.CONFIG_MAPPING[model_type]
    errors = []
    for recipe in tiny.RECIPES:
        try:
            config = tiny.shrink(defaults(), recipe)
            tiny.require_small(kind, config)
            model = tiny.stir(tiny.build(kind, config, "eager"))
        except Exception as error:
            errors.append(brief(error))
            continue
        candidates = candidate_inputs(model)
        if not candidates:
            raise LookupError("its inputs are of no known kind")
        for inputs in candidates:
            try:
                require_usable(plain(model, inputs))
                return config, model, inputs
            except Exception as error:
                failure = brief(error)
        errors.append(failure)
    raise LookupError(errors[0])


def eager_results(model, inputs, scenarios):
    """By scenario, the truth and eager's own result. They differ only for packed input."""
    results = {}
    for name, run in scenarios.items():
        try:
            own = require_usable(run(model))
            truth = require_usable(alone(model, inputs)) if name.startswith("packed") else own
            results[name] = truth, own
        except Exception as error:
            results[name] = error
    return results


def verdict_of_run(name, got, truth, eagers, seen, warned):
    wrong = difference(got, truth)
    # Packing that attention is never told of, or never asked to do, is the model's own affair.
    unseen = not seen.calls or (name != "packed-offsets" and not seen.positions)
    as_eager = wrong and name.startswith("packed") and unseen and not difference(got, eagers)
    if wrong and not as_eager:
        return "wrong", wrong
    if not seen.calls:
        return ("warned", "") if warned else ("silent", "it never called isograd")
    return ("unpacked", "") if as_eager else ("match", "")


def sdpa_agrees(kind, config, eager, run, got):
    """Eager attention can be the one at fault, as where it adds a boolean mask to its scores."""
    try:
        model = tiny.build(kind, config, "sdpa")
    except ValueError:
        return False
    model.load_state_dict(eager.state_dict())
    return difference(got, run(model.to(eager.device))) is None


@torch.no_grad()
def judge(model_type, class_name, device, seen, on_isograd):
    """By scenario, a verdict and its detail. `on_isograd` is called when eager's part is over."""
    try:
        kind = getattr(transformers, class_name)
        config, eager, inputs = tiny_model(kind, model_type)
    except Exception as error:
        return {"load": ("not built", brief(error))}
    scenarios = scenarios_of(eager, inputs)
    expected = eager_results(eager.to(device), inputs, scenarios)
    failed = {name: got for name, got in expected.items() if isinstance(got, Exception)}
    verdicts = {name: ("eager fails", brief(error)) for name, error in failed.items()}
    if "plain" in failed or not is_usable(device):
        return {"load": ("eager fails", brief(next(iter(failed.values()))))}

    on_isograd()
    names = {
        type(m).__name__ for m in eager.modules() if isinstance(m, transformers.PreTrainedModel)
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = tiny.build(kind, config, "isograd")
        except Exception as error:
            return {"load": verdict_of_error(error, names)}
    warned = any(str(w.message).startswith(f"isograd: {class_name}") for w in caught)
    model.load_state_dict(eager.state_dict())
    model.to(device)
    for name in (name for name in scenarios if name not in failed):
        seen.calls, seen.positions = 0, False
        try:
            got = scenarios[name](model)
        except Exception as error:
            verdicts[name] = verdict_of_error(error, names)
            continue
        verdicts[name] = verdict_of_run(name, got, *expected[name], seen, warned)
        is_suspect = verdicts[name][0] == "wrong" and not name.startswith("packed")
        if is_suspect and sdpa_agrees(kind, config, eager, scenarios[name], got):
            verdicts[name] = "eager fails", "it differs from SDPA, which isograd equals"
    return verdicts


def is_usable(device):
    """A device assertion spoils every later call of the process."""
    try:
        return bool(torch.ones((), device=device))
    except RuntimeError:
        return False
