"""Compares yoke's classes with the real ones, member by member."""

import inspect

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def public_members(thing):
    return sorted(name for name in dir(thing) if not name.startswith("_"))


def missing_members(real, own):
    """Given two instances, the real one's members that yoke's neither has nor refuses by name."""
    from yoke import UnsupportedError

    missing = []
    for name in public_members(real):
        try:
            getattr(own, name)
        except UnsupportedError as error:
            if name not in str(error):
                missing.append(name)
        except AttributeError:
            if hasattr(real, name):
                missing.append(name)
    return missing


def missing_parameters(real, own):
    """Given two functions, the real one's parameters that yoke's lacks or has in another place."""
    theirs = [p for p in inspect.signature(real).parameters.values() if p.kind not in _VARIADIC]
    ours = inspect.signature(own).parameters
    kinds = {parameter.kind for parameter in ours.values()}
    places = [p.name for p in ours.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    missing = []
    for place, parameter in enumerate(theirs):
        if parameter.name not in ours:
            is_fine = inspect.Parameter.VAR_KEYWORD in kinds
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD and parameter.name in places:
            is_fine = places.index(parameter.name) == place
        else:
            is_fine = True
        if not is_fine:
            missing.append(parameter.name)
    return missing


def signature_gaps(real, own):
    """Given two instances, `missing_parameters` of each public method that both have."""
    from yoke._refusals import RefusedMethod

    gaps = {}
    for name in public_members(type(real)):
        if inspect.isroutine(getattr(type(real), name, None)) and hasattr(own, name):
            method = getattr(own, name)
            if not isinstance(method, RefusedMethod):
                gaps[name] = missing_parameters(getattr(real, name), method)
    return {name: missing for name, missing in gaps.items() if missing}
