# PyTorch's wheels bring their CUDA libraries; `docker run --gpus all` adds the driver.
FROM python:3.14-slim-bookworm

# pyjpegls is built from source, and compute.compile needs a compiler too.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ make \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/gepoc
COPY . .
RUN PIP_NO_CACHE_DIR=1 make install EXTRAS=dask,launchers,onnx \
    && useradd --uid 1000 --create-home gepoc \
    && install --directory --owner gepoc /work

# Caches go under HOME, so that they stay with the mounted folder, whichever user runs this.
ENV PATH=/opt/gepoc/.venv/bin:$PATH HOME=/work USER=gepoc
USER 1000
WORKDIR /work
ENTRYPOINT ["gepoc"]
CMD ["train"]
