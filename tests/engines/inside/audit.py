"""Joins what PyTorch says an operation writes with the simulator's log of the kernels that ran."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def written_tensors(operation, arguments, keywords, result):
    """Its arguments that an operation changes in place, and its results that are no views."""
    schema = operation._schema
    values = dict(zip((formal.name for formal in schema.arguments), arguments, strict=False))
    values |= keywords
    changed = [values.get(formal.name) for formal in schema.arguments if formal.is_write]
    if not any(formal.alias_info for formal in schema.returns):
        changed.append(result)
    return [leaf for leaf in tree_leaves(changed) if torch.is_tensor(leaf) and leaf.is_cuda]


def span(tensor):
    return range(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)


class WriteAudit(TorchDispatchMode):
    """Collects in `writes` each pointer that a kernel was given into memory that it writes."""

    def __init__(self):
        super().__init__()
        self.writes = []
        self._targets = []
        torch.cuda.synchronize()
        path = Path(os.environ["CUSIM_LAUNCH_LOG"])
        path.touch()
        self._log = path.open()
        self._log.seek(0, os.SEEK_END)

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        self._targets += map(span, written_tensors(operation, arguments, keywords or {}, result))
        # A captured kernel runs at the replay, so its targets are kept until the audit ends.
        if not torch.cuda.is_current_stream_capturing():
            self._collect()
        return result

    def __exit__(self, *exception):
        super().__exit__(*exception)
        with self._log:
            if not exception[0]:
                self._collect()

    def _collect(self):
        torch.cuda.synchronize()
        for launch in map(json.loads, self._log.readlines()):
            for pointer in launch["pointers"]:
                if any(pointer["address"] in target for target in self._targets):
                    self.writes.append(SimpleNamespace(kernel=launch["name"], **pointer))
        self._targets.clear()
