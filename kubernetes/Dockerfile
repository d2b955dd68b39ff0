# From the repository's root, after `make wheel`:
#   docker build --file kubernetes/Dockerfile --tag IMAGE dist
# torch's wheels bring CUDA's libraries, so the image without them serves GPU nodes too.
FROM rayproject/ray:2.61.0-py314
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY clsweep-*.whl /tmp/
RUN pip install --no-cache-dir 'ray[default,tune]==2.61.0' /tmp/clsweep-*.whl
