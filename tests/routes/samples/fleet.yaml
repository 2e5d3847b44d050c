apiVersion: moorage/v1
kind: Profile
metadata: {name: low-latency}
spec:
  base: tuned
  labels: {tier: realtime}
  cpus:
    0: {platform: 1, shared: 1}
    1: {application-isolated: 2}
  memory:
    1: {vm: {1G: 4}}
---
apiVersion: moorage/v1
kind: Host
metadata: {name: spare}
spec: {mode: mixed, properties: {rack: r2}, profile: low-latency}
---
apiVersion: moorage/v1
kind: Aggregate
metadata: {name: fast}
spec: {zone: hall-a, hosts: [spare], metadata: {nvlink: "true"}}
---
apiVersion: moorage/v1
kind: Devices
metadata: {name: home}
spec:
  deviceSpec:
    - {vendor_id: 10de, product_id: 1eb8, traits: "fast"}
    - {address: "0000:3b:00.*", resource_class: scratch, one_time_use: true}
---
apiVersion: moorage/v1
kind: Alias
metadata: {name: big}
spec:
  anyOf:
    - {resource_class: big, traits: "nvlink,!loaned"}
  numaPolicy: preferred
