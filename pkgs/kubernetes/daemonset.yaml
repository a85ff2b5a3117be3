# The agent as a pod, on the nodes that have no unit for it. Pods stay isolated while it is replaced.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vpnguard
  namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vpnguard
  namespace: kube-system
spec:
  selector:
    matchLabels: { app: vpnguard }
  template:
    metadata:
      labels: { app: vpnguard }
    spec:
      nodeSelector:
        vpnguard.agent: pod
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      serviceAccountName: vpnguard
      hostNetwork: true
      # It must see whether a container's process lives.
      hostPID: true
      containers:
        - name: agent
          image: localhost/vpnguard:latest
          imagePullPolicy: Never
          command: [vpnguard, containers, run]
          # Only a privileged container shares the host's view of the cgroups.
          securityContext: { privileged: true, readOnlyRootFilesystem: true }
          readinessProbe:
            exec:
              command: [vpnguard, containers, list]
            timeoutSeconds: 10
          volumeMounts:
            - { name: config, mountPath: /etc/vpnguard/config.json, readOnly: true }
            - { name: keys, mountPath: /var/lib/secrets/vpnguard, readOnly: true }
            - { name: socket, mountPath: /run/vpnguard }
            - { name: pins, mountPath: /sys/fs/bpf }
      volumes:
        - { name: config, hostPath: { path: /etc/vpnguard/config.json, type: File } }
        - { name: keys, hostPath: { path: /var/lib/secrets/vpnguard, type: DirectoryOrCreate } }
        - { name: socket, hostPath: { path: /run/vpnguard, type: DirectoryOrCreate } }
        - { name: pins, hostPath: { path: /sys/fs/bpf, type: Directory } }
