apiVersion: starlingx.windriver.com/v1
kind: HostProfile
metadata: {name: worker}
spec:
  personality: worker
  labels: {tier: realtime}
  processors:
    - {node: 0, functions: [{function: platform, count: 1}, {function: shared, count: 1}]}
  memory:
    - {node: 1, functions: [{function: vm, pageSize: 1GB, pageCount: 4}]}
---
apiVersion: starlingx.windriver.com/v1
kind: Host
metadata: {name: spare}
spec: {profile: worker}
