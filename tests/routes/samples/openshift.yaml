apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata: {name: workers}
spec:
  replicas: 1
  template:
    spec:
      providerSpec:
        value:
          kind: OvirtMachineProviderSpec
          cluster_id: empty
          template_name: tiny
          type: high_performance
          auto_pinning_policy: existing
          cpu: {sockets: 1, cores: 2, threads: 1}
          memory_mb: 1024
          os_disk: {size_gb: 10}
          userDataSecret: {name: first-boot}
---
apiVersion: v1
kind: Secret
metadata: {name: first-boot}
data: {userData: I2Nsb3VkLWNvbmZpZwo=}
