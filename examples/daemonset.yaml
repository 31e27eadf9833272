# A flight recorder on each node, for all its pods. Captures go to /var/lib/iotape on the node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: iotape
spec:
  selector:
    matchLabels:
      app: iotape
  template:
    metadata:
      labels:
        app: iotape
    spec:
      hostPID: true
      # So that a capture has the node's name. It listens on nothing.
      hostNetwork: true
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      containers:
        - name: iotape
          image: registry.example/iotape
          args:
            - record
            # With the cgroupfs driver, the folder is kubepods.
            - --cgroup=/host/cgroup/kubepods.slice
            - --keep=60s
            - --trigger-latency=500ms
            # Some pod always has a long poll.
            - --trigger-query=1h
            - --output=/captures/stall.iotape
            - --metrics=/metrics/pods.prom
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # The default profile keeps it from other containers' files in /proc.
            appArmorProfile:
              type: Unconfined
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYSLOG, DAC_READ_SEARCH, SYS_PTRACE]
          volumeMounts:
            - { name: cgroup, mountPath: /host/cgroup, readOnly: true }
            - { name: captures, mountPath: /captures }
            - { name: metrics, mountPath: /metrics }
      volumes:
        - { name: cgroup, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: captures, hostPath: { path: /var/lib/iotape, type: DirectoryOrCreate } }
        - { name: metrics, hostPath: { path: /run/iotape, type: DirectoryOrCreate } }
