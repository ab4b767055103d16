# build, bench, sweep and compare on a Jetson Orin, with JetPack 6.1's TensorRT 10.3 and CUDA 12.6.
# It is for a board on JetPack 6. On JetPack 7, install without a container: see docs/boards.md.
#
#     docker build -f docker/jetson.Dockerfile -t ensdiv .
#     docker run --rm --runtime nvidia -v "$PWD":/data \
#         -v /proc/device-tree/model:/etc/board-model:ro \
#         -v /var/lib/nvpmodel:/var/lib/nvpmodel:ro -v /etc/nvpmodel.conf:/etc/nvpmodel.conf:ro \
#         ensdiv build engines/mine
#
# The three read-only mounts tell ensdiv the board's model and power mode.

FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/ensdiv
RUN python3 -m venv --system-site-packages /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir -r /opt/ensdiv/docker/board.txt cuda-python==12.6.2.post1 \
    && /opt/venv/bin/pip install --no-cache-dir --no-deps /opt/ensdiv

WORKDIR /data
# JetPack 6's driver runs this image's CUDA, so it needs no compatibility libraries set up.
ENTRYPOINT ["/opt/venv/bin/ensdiv"]
