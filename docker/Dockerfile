# Build from the project's folder:  docker build -f docker/Dockerfile -t tfcyto .
# TensorFlow brings CUDA and cuDNN as wheels, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 \
    PATH=/opt/tfcyto/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

WORKDIR /src
COPY constraints.txt ./
RUN python -m venv /opt/tfcyto \
    && /opt/tfcyto/bin/pip install -c constraints.txt "tensorflow[and-cuda]==2.22.1"

COPY setup.cfg pyproject.toml README.md LICENSE ./
COPY cli cli
COPY configs configs
COPY tfcyto tfcyto
RUN /opt/tfcyto/bin/pip install -c constraints.txt ".[ray]"

# The volumes are open to any user, so that `--user "$(id -u)"` can own the results on the host.
# Such a user has no home folder, so each one's secret for pseudonyms is kept in /cache.
RUN useradd --create-home --uid 1000 tfcyto \
    && install -d -m 1777 /data /results /weights /cache
ENV HF_HOME=/weights \
    TFCYTO_CACHE=/cache \
    TFCYTO_SECRET=/cache \
    MPLCONFIGDIR=/cache/matplotlib \
    KERAS_HOME=/cache/keras
VOLUME ["/data", "/results", "/weights", "/cache"]
USER 1000
WORKDIR /results

ENTRYPOINT ["tfcyto"]
CMD ["--help"]
