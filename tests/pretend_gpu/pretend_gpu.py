"""A pytest plugin that pretends there is a CUDA device, and computes on the CPU.

    PYTHONPATH=tests/pretend_gpu pytest -p pretend_gpu tests/test_cuda.py

As a real device does, it raises when tensors of two devices meet. It also records each place
where the host would have to wait for the device. It cannot run several processes or tell a
time, and it relies on private parts of torch, as versions 2.14 to 2.16 have them.
"""

import collections
import traceback

import torch
import torch._dynamo  # before the patches below, which its tables would trip over
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
READ_BY_THE_HOST = {
    *(aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal),
    *(aten._linalg_check_errors, aten._linalg_svd),
}
PRODUCTS = {aten.convolution, aten.convolution_backward, aten.mm, aten.bmm, aten.addmm}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}

waits = collections.Counter()
"""How often the host has waited, by the file and line that made it."""
in_backward = []


class OnDevice(torch.Tensor):
    """Says that it is on the GPU, and keeps its values in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = host.shape, host.stride(), host.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=host.dtype, device=CUDA, dispatch_device=True
        )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return run(function, args, kwargs or {})

    def __repr__(self):
        return f"OnDevice({self.host})"

    def __format__(self, spec):
        return format(self.host, spec)

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        twin._is_param = getattr(self, "_is_param", False)
        return twin

    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def backward(self, **options):
        in_backward.append(True)
        try:
            super().backward(**options)
        finally:
            in_backward.clear()


class EveryOperation(TorchDispatchMode):
    """Also catches the operations that make a new tensor on the device."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return run(function, args, kwargs or {})


def tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def map_tensors(change, value):
    """Like torch's `tree_map`, which takes longer than most of the operations themselves."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        return type(value)([map_tensors(change, item) for item in value])
    if isinstance(value, dict):
        return {key: map_tensors(change, item) for key, item in value.items()}
    return value


def record_wait():
    for frame, line in traceback.walk_stack(None):
        file = frame.f_code.co_filename
        if file != __file__ and ("/torch/" not in file or "/amp/" in file):
            waits[f"{'/'.join(file.split('/')[-2:])}:{line}"] += 1
            return


def run(function, args, kwargs):
    operation = function.overloadpacket
    if operation is torch.ops.prim.device:  # autograd must not look for CUDA streams
        return CPU if in_backward else CUDA
    tensors = tensors_in([*args, *kwargs.values()])
    from_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
    to_device = (
        torch.device(kwargs["device"]).type == "cuda" if kwargs.get("device") else from_device
    )
    to_device = to_device or bool(in_backward)
    if not (from_device or to_device):
        return function(*args, **kwargs)

    if operation in (aten.copy_, aten._to_copy):
        in_place = operation is aten.copy_
        to_device = isinstance(args[0], OnDevice) if in_place else to_device
        if isinstance(args[in_place], OnDevice) != to_device and not kwargs.get("non_blocking"):
            record_wait()
    else:
        checked = [args[0], *args[2:3]] if operation in INDEXING else tensors  # indices may mix
        if from_device and any(not isinstance(each, OnDevice) and each.ndim for each in checked):
            raise RuntimeError(f"{function}: expected all tensors on one device")
        indices = args[1] if operation in INDEXING else ()
        by_mask = any(index is not None and index.dtype == torch.bool for index in indices)
        if by_mask or operation in READ_BY_THE_HOST:
            record_wait()

    result = on_host(function, args, kwargs, tensors)
    known = {id(tensor.host): tensor for tensor in tensors if isinstance(tensor, OnDevice)}
    return map_tensors(lambda tensor: wrap(tensor, known), result) if to_device else result


def on_host(function, args, kwargs, tensors):
    args, kwargs = map_tensors(lambda x: x.host if isinstance(x, OnDevice) else x, (args, kwargs))
    operation = function.overloadpacket
    if kwargs.get("device"):
        kwargs["device"] = CPU
    if operation in (aten._softmax, aten._log_softmax) and args[2]:  # half in, float out
        return function(args[0].float(), args[1], False)
    if operation in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return function(*args[:3], args[0].dtype).to(args[3])
    if operation in PRODUCTS and any(tensor.dtype == torch.half for tensor in tensors):
        assert all(tensor.dtype == torch.half for tensor in tensors), f"{function}: mixed types"
        return cast(function(*cast(args, torch.float), **kwargs), torch.half)  # as tensor cores do
    return function(*args, **kwargs)


def cast(values, dtype):
    return map_tensors(lambda tensor: tensor.to(dtype), values)


def wrap(value, known):
    """An operation that works in place must return the tensor that it was given."""
    if id(value) not in known:
        return OnDevice(value)
    same = known[id(value)]
    if (same.shape, same.stride()) != (value.shape, value.stride()):  # as after `squeeze_`
        with no_dispatch():
            torch._C._set_meta_in_tls_dispatch_include(True)
            try:
                same.as_strided_(value.shape, value.stride())
            finally:
                torch._C._set_meta_in_tls_dispatch_include(False)
    return same


def plain_attention(query, key, value, **unused):
    return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1).to(value.dtype) @ value


def install():
    answers = dict(is_available=True, is_initialized=True, is_bf16_supported=True, device_count=1)
    answers |= dict(current_device=0, max_memory_allocated=0, get_device_name="pretend")
    answers |= dict.fromkeys(("_lazy_init", "manual_seed", "manual_seed_all", "synchronize"))
    answers |= dict(reset_peak_memory_stats=None, is_current_stream_capturing=False)
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch._C._ensureCUDADeviceGuardSet()
    # With another accelerator registered, autograd asks CUDA for no streams.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("spare")
    torch.accelerator.is_available = lambda: False  # so that loaders pin no memory
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.backends.cudnn.enabled = False
    torch.nn.functional.scaled_dot_product_attention = plain_attention
    torch.autograd.set_multithreading_enabled(False)
    EveryOperation().__enter__()


install()
