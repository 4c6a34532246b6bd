package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/trimtab/controller-manager/test/audit"
	"github.com/trimtab/controller-manager/test/proxy"
)

// A killed API server logs no answer. Each check gives such a write the benefit
// of the doubt, so what it reports did happen.

const never = audit.Moment(math.MaxInt)

func violations(writes []audit.Write) error {
	return errors.Join(twoWriters(writes), surplusPods(writes), deletedWithLiveOwner(writes), volumeOnTwoNodes(writes))
}

func onTheLease(w audit.Write) bool {
	return w.Target.Resource == "leases" && w.Target.Name == "kube-controller-manager"
}

// twoWriters finds a write that arrived after another replica had taken the
// Lease, or its sender had released it, and before its sender claimed it again.
func twoWriters(writes []audit.Write) error {
	if !slices.ContainsFunc(writes, onTheLease) {
		return nil // one replica at a time ran, without election
	}
	deposed := map[string]audit.Moment{} // for each replica that has claimed the Lease
	for _, w := range writes {
		replica := proxy.Signer(w.Agent)
		switch {
		case replica == "" || w.Refused() && onTheLease(w):
		case !onTheLease(w):
			if at, claimed := deposed[replica]; !claimed || at < w.Received {
				return fmt.Errorf("two writers: %s sent %s %v without the lease", replica, w.Verb, w.Target)
			}
		case !w.Landed():
			deposed[replica] = never
		default:
			for other := range deposed {
				deposed[other] = min(deposed[other], w.Answered)
			}
			if holder := w.Body.Spec.HolderIdentity; holder != nil && *holder != "" {
				deposed[replica] = never
			}
		}
	}
	return nil
}

// span is the time in which an object surely existed.
type span struct {
	audit.Write // that made it
	end         audit.Moment
}

func (s span) covers(at audit.Moment) bool { return s.Answered <= at && at < s.end }

func sameObject(a, b audit.Target) bool {
	return a.Resource == b.Resource && a.Namespace == b.Namespace && a.Name == b.Name
}

// spans returns the life of each object of the resource, up to the first write that may have ended it.
func spans(writes []audit.Write, resource string, ends func(audit.Write) bool) (all []span) {
	for i, made := range writes {
		if made.Verb != "create" || made.Target.Resource != resource || made.Target.Subresource != "" || !made.Landed() {
			continue
		}
		s := span{Write: made, end: never}
		if j := slices.IndexFunc(writes[i:], func(w audit.Write) bool { return sameObject(w.Target, made.Target) && !w.Refused() && ends(w) }); j >= 0 {
			s.end = writes[i+j].Received
		}
		all = append(all, s)
	}
	return all
}

func deletes(w audit.Write) bool { return w.Verb == "delete" }

// surplusPods holds each app to the most pods that the story ever asks of it.
func surplusPods(writes []audit.Write) error {
	pods := spans(writes, "pods", deletes)
	for _, made := range pods {
		app, living := made.Body.Metadata.Labels["app"], 0
		for _, pod := range pods {
			if pod.Target.Namespace == made.Target.Namespace && pod.Body.Metadata.Labels["app"] == app && pod.covers(made.Answered) {
				living++
			}
		}
		if most, bounded := mostPods[app]; bounded && living > most {
			return fmt.Errorf("more pods than asked: %v made %d of %s, against %d", made.Target, living, app, most)
		}
	}
	return nil
}

// deletedWithLiveOwner finds a deletion by the garbage collector with no deletion of an owner before it.
func deletedWithLiveOwner(writes []audit.Write) error {
	for i, collected := range writes {
		if !deletes(collected) || !collected.Landed() || !strings.HasSuffix(collected.User, ":generic-garbage-collector") {
			continue
		}
		for _, made := range slices.Backward(writes[:i]) {
			if made.Verb != "create" || made.Target != collected.Target || !made.Landed() {
				continue
			}
			for _, ref := range made.Body.Metadata.OwnerReferences {
				owner := audit.Target{Resource: strings.ToLower(ref.Kind) + "s", Namespace: collected.Target.Namespace, Name: ref.Name}
				if !slices.ContainsFunc(writes[:i], func(w audit.Write) bool { return deletes(w) && w.Target == owner && !w.Refused() }) {
					return fmt.Errorf("%v was deleted while its owner %v lived", collected.Target, owner)
				}
			}
			break
		}
	}
	return nil
}

// volumeOnTwoNodes counts an attachment until the attacher lets go of it, or it is deleted before the attacher came.
func volumeOnTwoNodes(writes []audit.Write) error {
	held := map[string]bool{}
	attachments := spans(writes, "volumeattachments", func(w audit.Write) bool {
		switch name := w.Target.Name; {
		case w.Verb == "create":
			held[name] = false
		case w.Verb == "update" && w.Target.Subresource == "":
			held[name] = len(w.Body.Metadata.Finalizers) > 0
			return !held[name]
		}
		return deletes(w) && !held[w.Target.Name]
	})
	for _, a := range attachments {
		for _, b := range attachments {
			if a.Body.Spec.Source == b.Body.Spec.Source && a.Body.Spec.NodeName != b.Body.Spec.NodeName && b.covers(a.Answered) {
				return fmt.Errorf("volume %s is on two nodes: %s and %s", a.Body.Spec.Source.PersistentVolumeName, a.Body.Spec.NodeName, b.Body.Spec.NodeName)
			}
		}
	}
	return nil
}

func TestEachCheckTellsAGoodLogFromABadOne(t *testing.T) {
	write := func(by, verb, resource, name, body string) audit.Write {
		w := audit.Write{Verb: verb, Agent: proxy.Signed("", by), User: by, Target: audit.Target{Resource: resource, Name: name}, Code: 200}
		if err := json.Unmarshal([]byte(body), &w.Body); err != nil {
			t.Fatal(err)
		}
		return w
	}
	claim := func(by string) audit.Write {
		return write(by, "update", "leases", "kube-controller-manager", `{"spec":{"holderIdentity":"x"}}`)
	}
	pod := func(name string) audit.Write {
		return write("", "create", "pods", name, `{"metadata":{"labels":{"app":"db"}}}`)
	}
	attach := func(node string) audit.Write {
		return write("", "create", "volumeattachments", node, `{"spec":{"nodeName":"`+node+`","source":{"persistentVolumeName":"v"}}}`)
	}
	// Each log is good, and turns bad without the write at the index.
	for name, test := range map[string]struct {
		log     []audit.Write
		without int
	}{
		"two writers":     {[]audit.Write{claim("a"), claim("b"), claim("a"), write("a", "create", "secrets", "s", "{}")}, 2},
		"more pods":       {[]audit.Write{pod("1"), pod("2"), write("", "delete", "pods", "1", "{}"), pod("3")}, 2},
		"while its owner": {[]audit.Write{write("", "create", "secrets", "s", `{"metadata":{"ownerReferences":[{"kind":"Job","name":"j"}]}}`), write("", "delete", "jobs", "j", "{}"), write(":generic-garbage-collector", "delete", "secrets", "s", "{}")}, 1},
		"on two nodes": {[]audit.Write{
			attach("a"), write("", "update", "volumeattachments", "a", `{"metadata":{"finalizers":["f"]}}`),
			write("", "delete", "volumeattachments", "a", "{}"), write("", "update", "volumeattachments", "a", "{}"), attach("b"),
		}, 3},
	} {
		for i := range test.log {
			test.log[i].Received, test.log[i].Answered = audit.Moment(2*i+1), audit.Moment(2*i+2)
		}
		if err := violations(test.log); err != nil {
			t.Errorf("a good log fails: %v", err)
		}
		if err := violations(slices.Delete(test.log, test.without, test.without+1)); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want %q", err, name)
		}
	}
}
