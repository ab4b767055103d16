# Every command, with TensorRT 10.13 and CUDA 13.
#
#     docker build -f docker/x86.Dockerfile -t ensdiv .
#     docker run --rm --gpus all -v "$PWD":/data ensdiv doctor

FROM nvcr.io/nvidia/tensorrt:25.10-py3

COPY . /opt/ensdiv
RUN python3 -m pip install --no-cache-dir '/opt/ensdiv[dask]'

WORKDIR /data
# The base image's entry point turns on CUDA's compatibility libraries where the driver is older.
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "ensdiv"]
