package controllers

import "github.com/trimtab/controller-manager/internal/catalog"

func cleanup() map[catalog.Name]row {
	return map[catalog.Name]row{}
}
