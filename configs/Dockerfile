# From the top of the checkout:
#
#     docker build -f configs/Dockerfile -t plait:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# The first build compiles RocksDB, and later ones find it in the cache.
RUN --mount=type=cache,target=/root/.cache/plait \
    --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    binary=$(scripts/dist/build) && strip -o /plait "$binary"

FROM debian:bookworm-slim
# A new volume takes its owner from this folder.
RUN groupadd --gid 10001 plait \
    && useradd --uid 10001 --gid plait --no-log-init --home-dir /var/lib/plait --shell /usr/sbin/nologin plait \
    && install -d -o plait -g plait -m 0700 /var/lib/plait
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /plait /usr/local/bin/plait
USER 10001:10001
# A relative data_dir, as the default is, lies in the volume.
WORKDIR /var/lib/plait
VOLUME /var/lib/plait
EXPOSE 9092 8080 7070
ENTRYPOINT ["plait"]
CMD ["serve"]
