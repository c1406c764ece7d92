# Everything in one namespace, with no operator needed. Its stores have one replica each, and no backups.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: netkiln
resources: [../../base, stores.yaml]
replicas: [{name: netkiln-worker, count: 2}]
secretGenerator:
  - {name: netkiln-stores, envs: [secrets/stores.env]}
  - {name: netkiln-key, envs: [secrets/key.env]}
  - {name: netkiln-tls, type: kubernetes.io/tls, files: [secrets/tls.crt, secrets/tls.key]}
