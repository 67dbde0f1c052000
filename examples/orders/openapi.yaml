openapi: 3.1.0
info: { title: Orders, version: "1.0" }
servers: [{ url: "https://orders.example" }]
security: [{ token: [] }]
components:
  securitySchemes:
    token: { type: http, scheme: bearer }
paths:
  /orders:
    get:
      operationId: list
      summary: Lists all orders.
      responses:
        "200": { description: The orders }
    post:
      operationId: create
      summary: Places an order for an item.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [item, quantity]
              properties:
                item: { type: string }
                quantity: { type: integer, minimum: 1 }
      responses:
        "201": { description: The new order }
  /orders/{id}:
    delete:
      operationId: cancel
      summary: Cancels an order.
      parameters:
        - { name: id, in: path, required: true, schema: { type: integer } }
      responses:
        "200": { description: The cancelled order }
