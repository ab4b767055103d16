# build, bench, sweep and compare on a Jetson Orin, with JetPack 6.1's TensorRT 10.3 and CUDA 12.6.
#
#     docker build -f docker/jetson.Dockerfile -t ensdiv .
#     docker run --rm --runtime nvidia -v "$PWD":/data ensdiv build engines/mine

FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/ensdiv
RUN python3 -m venv --system-site-packages /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir -r /opt/ensdiv/docker/board.txt 'cuda-python==12.6.*' \
    && /opt/venv/bin/pip install --no-cache-dir --no-deps /opt/ensdiv

WORKDIR /data
ENTRYPOINT ["/opt/venv/bin/ensdiv"]
