# A kubeadm patch that runs Trimtab as the controller manager. Put it in the
# directory that kubeadm's --patches names, and set the image to yours.
#
# The command keeps its name, which the image also answers to: kubeadm looks
# for that name to find the port whose health it waits for.
spec:
  containers:
    - name: kube-controller-manager
      image: localhost/trimtab/controller-manager:devel
