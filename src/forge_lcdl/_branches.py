"""Looking inside the error of an anyOf or oneOf, which itself says only that no branch fits."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError


def branches_of(error: "ValidationError") -> "list[list[ValidationError]]":
    """The errors in each branch of an anyOf or oneOf. Any other error has no branches."""
    return getattr(error.kind, "context", [])


def nearest_causes(errors: "list[ValidationError]") -> "list[ValidationError]":
    """The errors, with each that fits no branch replaced by those of the branch that it comes nearest to."""
    causes = []
    for error in errors:
        depth = len(error.instance_path)
        # A branch for another type of value, such as an optional field's null, is not the one that was meant.
        meant = [branch for branch in branches_of(error) if not _is_for_another_type(branch, depth)]
        is_unclear = len(meant) > 1 and not isinstance(error.instance, dict | list)
        if not meant or not all(meant) or is_unclear:
            causes.append(error)
        else:
            candidates = [nearest_causes(branch) for branch in meant]
            nearest = min(candidates, key=_distance)
            causes.extend(nearest)
    return causes


def _is_for_another_type(branch: "list[ValidationError]", depth: int) -> bool:
    return any(error.kind.name == "type" and len(error.instance_path) == depth for error in branch)


def _distance(branch: "list[ValidationError]") -> tuple[int, int]:
    # A wrong constant is most often the tag of another member of a union.
    wrong_tags = sum(error.kind.name == "const" for error in branch)
    return wrong_tags, len(branch)
