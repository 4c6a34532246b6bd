package controllers

import "github.com/trimtab/controller-manager/internal/catalog"

func scaling() map[catalog.Name]row {
	return map[catalog.Name]row{}
}
