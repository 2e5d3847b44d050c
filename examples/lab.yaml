# A small GPU lab. Try it on `moorage sim --hardware gpu8 --count 2`.
apiVersion: moorage/v1
kind: Profile
metadata:
  name: gpu-worker
spec:
  where: gpu_count>=1
  cpus:
    0: {platform: 2, shared: 1}
    1: {platform: 1}
---
apiVersion: moorage/v1
kind: Profile
metadata:
  name: low-latency
spec:
  base: gpu-worker
  labels: {tier: realtime}
  cpus:
    1: {application-isolated: 4}
  memory:
    1:
      vm: {1G: 64}
---
apiVersion: moorage/v1
kind: Host
metadata:
  name: sim-1
spec:
  mode: mixed
  properties: {rack: r1}
  profile: low-latency
---
apiVersion: moorage/v1
kind: Project
metadata:
  name: vision
---
apiVersion: moorage/v1
kind: Quota
metadata:
  name: vision
spec:
  gpus: 8
  maxLength: 7d
