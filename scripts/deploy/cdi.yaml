# With this file in /etc/cdi, `--device weightpool/pool=host` makes a container share through the
# machine's keeper. The image needs glibc 2.28 or later, and nothing of weightpool.
cdiVersion: 0.5.0
kind: weightpool/pool
devices:
  - name: host
    containerEdits:
      env:
        - LD_PRELOAD=/opt/weightpool/lib/libweightpool.so
        - WEIGHTPOOL_DIR=/run/weightpool
        - WEIGHTPOOL_KEEPER=external
      mounts:
        - hostPath: /usr/lib/libweightpool.so
          containerPath: /opt/weightpool/lib/libweightpool.so
          options: [bind, ro, nosuid, nodev]
        # For health checks.
        - hostPath: /usr/bin/weightpool
          containerPath: /opt/weightpool/bin/weightpool
          options: [bind, ro, nosuid, nodev]
        - hostPath: /run/weightpool
          containerPath: /run/weightpool
          options: [bind, rw, nosuid, nodev, noexec]
