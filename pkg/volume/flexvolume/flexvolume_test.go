package flexvolume

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/pkg/volume"
)

// install writes a driver that appends its arguments to the returned file, and but for init runs body.
func install(t *testing.T, dir, body string) (calls string) {
	t.Helper()
	calls, path := filepath.Join(dir, "calls"), filepath.Join(dir, "acme~disk", "disk")
	script := "#!/bin/sh\nprintf '%s\\n' \"$@\" >> " + calls + "\n[ $1 = init ] && echo '{\"status\":\"Success\"}' && exit\n" + body + "\n"
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path+".new", []byte(script), 0o755), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
	return calls
}

func spec(driver string, options map[string]string) volume.Spec {
	return volume.Spec{Inline: &v1.Volume{Name: "data", VolumeSource: v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{
		Driver: driver, FSType: "xfs", ReadOnly: true, Options: options, SecretRef: &v1.LocalObjectReference{Name: "secret"},
	}}}}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestArgumentsReachTheDriverAsTheyAre(t *testing.T) {
	dir := t.TempDir()
	calls := install(t, dir, `echo '{"status":"Success","device":"/dev/sdb"}'`)
	p, disk := New(dir, time.Minute), spec("acme/disk", map[string]string{"odd": "$(echo a); `echo b` * 'c'"})
	id, _ := p.Identify(disk)
	device, err := p.Attach(t.Context(), disk, "node")
	if err = errors.Join(err, p.Detach(t.Context(), id, "node")); err != nil || device != "/dev/sdb" {
		t.Fatalf("got %q, %v", device, err)
	}
	want := "init\nattach\n" + `{"kubernetes.io/fsType":"xfs","kubernetes.io/pvOrVolumeName":"data","kubernetes.io/readwrite":"ro",` +
		"\"odd\":\"$(echo a); `echo b` * 'c'\"}\nnode\ndetach\ndata\nnode\n"
	if got := read(t, calls); got != want {
		t.Errorf("the driver got\n%s\nwant\n%s", got, want)
	}
}

func TestBadRepliesAreErrorsThatNameTheCause(t *testing.T) {
	for body, want := range map[string]string{
		`echo '{"status":"Failure","message":"no slot"}'`: "no slot",
		`echo '{"status":"Success"}'; exit 3`:             "exit status 3",
		`echo warning >&2; echo '{"status":"Success"}'`:   "not one JSON object",
		`echo "$2"`:                 "not one JSON object",
		`true`:                      "not one JSON object",
		`head -c 3000000 /dev/zero`: "not one JSON object",
		`kill -9 $$`:                "signal: killed",
	} {
		dir := t.TempDir()
		install(t, dir, body)
		_, err := New(dir, time.Minute).Attach(t.Context(), spec("acme/disk", map[string]string{"password": "hunter2"}), "node")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}

func TestDriverThatHangsIsKilled(t *testing.T) {
	dir := t.TempDir()
	install(t, dir, "sleep 600")
	if _, err := New(dir, 200*time.Millisecond).Attach(t.Context(), spec("acme/disk", nil), "node"); err == nil || !strings.Contains(err.Error(), "killed after") {
		t.Errorf("got %v", err)
	}
}

func TestNotSupportedIsANoOpUntilTheDriverIsReplaced(t *testing.T) {
	dir := t.TempDir()
	calls := install(t, dir, `echo '{"status":"Not supported"}'; exit 1`)
	p, disk := New(dir, time.Minute), spec("acme/disk", nil)
	for range 2 {
		if attached, err := p.(volume.Verifier).Attached(t.Context(), disk, "node"); !attached || err != nil {
			t.Errorf("got %v, %v", attached, err)
		}
	}
	if n := strings.Count(read(t, calls), "isattached"); n != 1 {
		t.Errorf("the driver was asked %d times", n)
	}
	install(t, dir, `echo '{"status":"Success","attached":false}'`)
	if attached, err := p.(volume.Verifier).Attached(t.Context(), disk, "node"); attached || err != nil {
		t.Errorf("the new driver: got %v, %v", attached, err)
	}
}

func TestDriverNamesStayInsideTheDirectory(t *testing.T) {
	dir := t.TempDir()
	install(t, dir, "")
	p := New(filepath.Join(dir, "plugins"), time.Minute)
	for _, name := range []string{"../acme~disk/disk", "..", "acme/.disk", "/disk", "acme/", "acme~disk"} {
		if _, err := p.NeedsAttach(t.Context(), spec(name, nil)); err == nil || errors.Is(err, volume.ErrNotInstalled) {
			t.Errorf("%q: got %v", name, err)
		}
	}
	if id, err := p.Identify(spec("kubernetes.io/iscsi", nil)); err == nil {
		t.Errorf("a FlexVolume passes for %s", id)
	}
}
