package cloudsim

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Vagrant is a host's machine index. Another project in it uses the same names.
type Vagrant struct {
	account
	// Index is the file's path.
	Index   string
	t       testing.TB
	entries object
}

// NewVagrant makes one.
func NewVagrant(t testing.TB) *Vagrant {
	return &Vagrant{t: t, Index: filepath.Join(t.TempDir(), "index"), entries: object{}}
}

func (*Vagrant) Provider() string { return "vagrant" }

func (v *Vagrant) Config() string {
	return "[vagrant]\nmachine-index = " + v.Index + "\nvagrantfile-path = C:/work/cluster\n"
}

func (v *Vagrant) write() {
	if err := os.WriteFile(v.Index, []byte(encode(object{"version": 1, "machines": v.entries})), 0o600); err != nil {
		v.t.Fatal(err)
	}
}

func (v *Vagrant) AddMachine(int) Machine {
	m := Machine{Name: fmt.Sprintf("vm-%04d", v.next())}
	for _, project := range []string{`C:\work\shop`, `C:\work\cluster`} {
		m.DriverID = fmt.Sprintf("%032x", v.next())
		v.entries[m.DriverID] = object{"name": m.Name, "provider": "virtualbox", "state": "running", "vagrantfile_path": project}
	}
	m.ProviderID = "vagrant://" + m.DriverID
	v.write()
	return m
}

func (v *Vagrant) Stop(m Machine) {
	child(v.entries, m.DriverID)["state"] = "poweroff"
	v.write()
}

func (v *Vagrant) Destroy(m Machine) {
	delete(v.entries, m.DriverID)
	v.write()
}
