# Each site gets JAX with the plugin for its GPUs.
version: 1
name: jax
pip:
  - jax
  - optax
tests:
  - JAX_PLATFORMS=cpu python -c "import jax.numpy; print(jax.numpy.ones(3).sum())"
