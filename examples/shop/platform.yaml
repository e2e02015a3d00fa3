connections:
  shop: {url: "sqlite:///shop.db"}
