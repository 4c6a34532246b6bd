package controllers

import "github.com/trimtab/controller-manager/internal/catalog"

func allocation() map[catalog.Name]row {
	return map[catalog.Name]row{}
}
