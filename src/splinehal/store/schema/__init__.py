"""The current file format: the tag and the keys of every type of record.

Tags and keys are string literals that are independent of Python names, so renaming a class or a
field changes no file. Changing a tag or a key requires a new format version and a migration.
"""

from typing import Any

from splinehal.store.schema.basis import BASIS_RECORD_TYPES
from splinehal.store.schema.details import DETAILS_RECORD_TYPES
from splinehal.store.schema.families import FAMILY_RECORD_TYPES
from splinehal.store.schema.fitted_model import MODEL_RECORD_TYPES
from splinehal.store.schema.imputation import IMPUTATION_RECORD_TYPES
from splinehal.store.schema.record_type import RecordType
from splinehal.store.schema.working_model import WORKING_MODEL_RECORD_TYPES

FORMAT_VERSION = 2

_RECORD_TYPES: tuple[RecordType[Any], ...] = (
    *BASIS_RECORD_TYPES,
    *MODEL_RECORD_TYPES,
    *WORKING_MODEL_RECORD_TYPES,
    *IMPUTATION_RECORD_TYPES,
    *DETAILS_RECORD_TYPES,
    *FAMILY_RECORD_TYPES,
)
RECORD_TYPES_BY_TAG = {record_type.tag: record_type for record_type in _RECORD_TYPES}
RECORD_TYPES_BY_CLASS = {record_type.python_type: record_type for record_type in _RECORD_TYPES}
# The tag of a model's details is also the `kind` in the file's header.
MODEL_KINDS = tuple(record_type.tag for record_type in DETAILS_RECORD_TYPES)
