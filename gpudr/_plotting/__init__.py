"""The machinery of `gpudr.plot`. Matplotlib is optional, so only functions import it."""
