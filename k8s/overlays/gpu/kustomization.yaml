# The production overlay, with a GPU for each worker. Those workers take the CPU's jobs too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../production]
images:
  - {name: netkiln-worker, newName: netkiln-worker-cuda}
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: netkiln-worker, namespace: netkiln}
      spec:
        strategy:
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # A new pod needs the old one's GPU.
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                resources:
                  requests: {cpu: "2", memory: 8Gi}
                  limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: 1}
                volumeMounts: [{name: shm, mountPath: /dev/shm}]
            volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}]
  - target: {kind: ScaledObject}
    patch: |
      - op: replace
        path: /spec/triggers/0/metadata/query
        value: SELECT count(*) FROM jobs WHERE state IN ('QUEUED', 'RUNNING')
