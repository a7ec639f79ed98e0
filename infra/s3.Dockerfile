# SeaweedFS with a data folder that an unprivileged user owns.
FROM chrislusf/seaweedfs:4.18

USER root
RUN mkdir /store && chown 10001:10001 /store
USER 10001:10001
WORKDIR /store
ENTRYPOINT []
