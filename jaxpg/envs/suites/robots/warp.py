"""MuJoCo Warp's data as a state of one world, and what its models cannot do.

All the worlds of a batch write their contacts into one buffer. Each step fills that afresh, so the state
leaves it out. What remains belongs to one world, and can be reset, saved and moved like any other state.
"""

import functools
import math
import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import warp
from jax import Array
from mujoco import mjx
from mujoco.mjx._src.types import tree_path_to_attr_str
from mujoco.mjx.third_party.mujoco_warp import OverflowType
from mujoco.mjx.warp.render_context import RenderContext
from mujoco.mjx.warp.types import _BATCH_DIM, DATA_NON_VMAP, DataWarp

from jaxpg.envs.overflow import SIZES
from jaxpg.errors import InputError
from jaxpg.types import EnvState, PyTree

_FLAGS = {
    "naconmax": OverflowType.BROADPHASE | OverflowType.NARROWPHASE,
    "naccdmax": OverflowType.CCD,
    "njmax": OverflowType.NEFC | OverflowType.NJMAX_NNZ,
    "nvmax": OverflowType.NVMAX,
    "contact_sensor_maxmatch": OverflowType.CONTACT_MATCH,
}
# No size makes room for these, so Warp goes on and prints them. It would also print each time that its
# solver stops at the limit of iterations, which Playground's models set that low on purpose.
_PRINTED = OverflowType.HFIELD | OverflowType.EPA_HORIZON | OverflowType.TACTILE
_NO_CONTACTS = int(mujoco.mjtDisableBit.mjDSBL_CONTACT) | int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)


@functools.cache
def start() -> None:
    """Start Warp without its greeting, its line for each kernel, or its complaint that there is no GPU."""
    if warp.config.log_level == warp.LOG_INFO:  # any other is the user's choice
        warp.config.log_level = warp.LOG_WARNING
    if jax.default_backend() == "gpu":
        return
    errors = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)  # the complaint comes from C
        try:
            warp.init()
        finally:
            os.dup2(errors, 2)
            os.close(errors)


def suits_this_machine() -> bool:
    """Whether JAX computes in float32 on a GPU that Warp can use, which is one of NVIDIA's."""
    if jax.default_backend() != "gpu" or jax.config.values["jax_enable_x64"]:
        return False
    start()
    return warp.is_cuda_available()


def quiet(model: mjx.Model) -> mjx.Model:
    """`model`, with which Warp prints only what jaxpg does not report."""
    return model.tree_replace({"opt._impl.warn_overflow": int(_PRINTED)})


def has_contacts(model: mjx.Model) -> bool:
    return not model.opt.disableflags & _NO_CONTACTS and len(model._impl.nxn_geom_pair_filtered) > 0


def rendered_worlds(env: object) -> int | None:
    """The one size of batch that the renderer of `env` draws, if it has a renderer."""
    return next((held.nworld for held in vars(env).values() if isinstance(held, RenderContext)), None)


def refuse_shared_differences(first: mjx.Model, second: mjx.Model) -> None:
    """Refuse a randomiser whose two models differ in something that Warp reads once for all worlds."""
    is_fixed = (first.body_weldid == 0) & (first.body_mocapid[first.body_rootid] < 0)
    of_fixed_geoms = is_fixed[first.geom_bodyid]
    holds_one = np.isin(np.arange(first.nbody), first.geom_bodyid[of_fixed_geoms])
    placed_once = {"geom_pos": of_fixed_geoms, "geom_quat": of_fixed_geoms}
    placed_once |= {"body_pos": holds_one, "body_quat": holds_one}
    for (path, one), other in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        name = tree_path_to_attr_str(path)
        shared = placed_once.get(name, not _BATCH_DIM["Model"].get(name, True))
        if one is not other and np.any(np.asarray(one != other)[shared]):
            where = " for what is fixed to the world" if name in placed_once else ""
            raise InputError(
                f"the domain randomiser changes {name}, of which MuJoCo Warp has one for all worlds{where}; "
                "leave that as it is, or give the environment option impl=jax"
            )


class OwnData(NamedTuple):
    """The arrays of a `DataWarp` that belong to one world."""

    arrays: dict[str, Array]


def data_in(state: EnvState) -> list[DataWarp]:
    return [part for part in jax.tree.leaves(state, is_leaf=_is_data) if _is_data(part)]


def without_buffers(state: EnvState) -> EnvState:
    """`state` with only what belongs to its own world."""

    def own(data: DataWarp) -> OwnData:
        return OwnData({name: array for name, array in vars(data).items() if name not in DATA_NON_VMAP})

    return jax.tree.map(lambda part: own(part) if _is_data(part) else part, state, is_leaf=_is_data)


def with_buffers(state: EnvState, like: DataWarp, times: int) -> EnvState:
    """The inverse of `without_buffers`, with empty buffers that are `times` as large as those of `like`."""
    shared: dict[str, PyTree] = {"naconmax": like.naconmax * times, "naccdmax": like.naccdmax * times}
    for name, array in vars(like).items():
        if name.startswith("contact__"):
            shared[name] = jnp.zeros((len(array) * times, *array.shape[1:]), array.dtype)
    shared |= {name: jnp.zeros_like(getattr(like, name)) for name in ("nacon", "ncollision")}
    side = math.isqrt(like.cdof_tri_row.size)  # these two only number the entries of a square
    shared["cdof_tri_row"], shared["cdof_tri_col"] = jnp.indices((side, side), jnp.int32).reshape(2, side**2)

    def is_own(part: object) -> bool:
        return isinstance(part, OwnData)

    return jax.tree.map(
        lambda part: like.replace(**part.arrays, **shared) if is_own(part) else part, state, is_leaf=is_own
    )


def overflow_of(state: EnvState) -> Array:
    """The first buffer that has overflowed, as its place in `SIZES` from 1; or 0."""
    flags = jnp.int32(0)
    for data in data_in(state):
        # Warp sets these two flags in a step, but not in the `forward` of a reset.
        contacts = jnp.maximum(data.nacon, data.ncollision).max() > data.naconmax
        flags |= data.overflow | contacts * int(_FLAGS["naconmax"])
        flags |= (data.nefc > data.njmax) * int(_FLAGS["njmax"])
    is_over = [flags & int(_FLAGS[size]) > 0 for size in SIZES]
    return jnp.select(is_over, list(range(1, len(SIZES) + 1))).astype(jnp.int32)


def _is_data(part: object) -> bool:
    return isinstance(part, DataWarp)
