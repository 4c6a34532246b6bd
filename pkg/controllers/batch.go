package controllers

import "github.com/trimtab/controller-manager/internal/catalog"

func batch() map[catalog.Name]row {
	return map[catalog.Name]row{}
}
