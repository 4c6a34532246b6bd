package replication

import (
	"testing"

	"github.com/trimtab/controller-manager/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, scenario.Options{}) }
