# A claim that the manager provisions itself, under --enable-hostpath-provisioner.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: kubernetes.io/host-path
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: scratch
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
