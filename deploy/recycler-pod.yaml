# A template for --pv-recycler-pod-template-filepath-hostpath or -nfs. The
# manager sets the name, the deadline and the source of the first volume.
apiVersion: v1
kind: Pod
metadata:
  namespace: kube-system
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: scrub
      image: registry.k8s.io/build-image/debian-base:bookworm-v1.0.6
      command: [find, /scrub, -mindepth, "1", -delete]
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests:
          cpu: 100m
          memory: 64Mi
      volumeMounts:
        - name: volume
          mountPath: /scrub
  volumes:
    - name: volume
