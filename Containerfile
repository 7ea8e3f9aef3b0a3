# One image with the three programs, and nothing else but glibc and the CA bundle.
ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p lattice-agent -p lattice-controller -p lattice-cli \
    && manifests/image/rootfs.sh target/release /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/bin
USER 65532:65532
CMD ["lattice", "--help"]
