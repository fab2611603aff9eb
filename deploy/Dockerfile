# From the repository's root: docker build -f deploy/Dockerfile -t haulyard .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home haulyard && install -d -m 700 -o haulyard /data
COPY --from=build /src/target/release/haulyard /usr/local/bin/
USER 10001
# Beyond loopback the server needs credentials: give it HAULYARD_TOKEN, or HAULYARD_MESH_AUTH=true.
ENV HAULYARD_DATA=/data HAULYARD_LISTEN=0.0.0.0:50051
VOLUME /data
EXPOSE 50051
HEALTHCHECK CMD ["haulyard", "health"]
ENTRYPOINT ["haulyard"]
CMD ["serve"]
