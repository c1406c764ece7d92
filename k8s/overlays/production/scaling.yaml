# A worker for each job that is queued or running. The broker's queue would leave out those that run.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: netkiln-worker}
spec:
  scaleTargetRef: {name: netkiln-worker}
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 5
  cooldownPeriod: 300
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: NETKILN_DATABASE_URL
        query: SELECT count(*) FROM jobs WHERE state IN ('QUEUED', 'RUNNING') AND queue NOT LIKE 'gpu%'
        targetQueryValue: "1"
