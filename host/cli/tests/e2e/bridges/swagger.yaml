swagger: 2.0
info: { title: Library, version: "1" }
basePath: /api/v1
schemes: [https, http]
consumes: [application/json, text/plain]
produces: [application/json, text/html]
security: [{ ActAs: [] }, { Password: [] }, { Code: [] }, { Query: [] }, { Key: [] }]
securityDefinitions:
  ActAs: { type: apiKey, in: header, name: Sudo }
  Key: { type: apiKey, in: header, name: Authorization, description: Type Bearer and your key. }
  Password: { type: basic }
  Code: { type: apiKey, in: header, name: X-Library-OTP }
  Query: { type: apiKey, in: query, name: access_token }
parameters:
  shelf: { name: shelf, in: path, required: true, type: integer }
responses:
  Book:
    description: A book.
    headers: { ETag: { type: string } }
    schema: { $ref: "#/definitions/Book" }
definitions:
  Book:
    type: object
    required: [title]
    properties:
      title: { type: string }
      price: { type: number, minimum: 0, exclusiveMinimum: true }
      note: { type: string, x-nullable: true }
paths:
  /shelves/{shelf}/books:
    parameters: [{ $ref: "#/parameters/shelf" }]
    get:
      operationId: find
      parameters:
        - { name: csv, in: query, type: array, items: { type: string } }
        - { name: ssv, in: query, type: array, items: { type: string }, collectionFormat: ssv }
        - { name: tsv, in: query, type: array, items: { type: string }, collectionFormat: tsv }
        - { name: pipes, in: query, type: array, items: { type: string }, collectionFormat: pipes }
        - { name: multi, in: query, type: array, items: { type: string }, collectionFormat: multi }
        - { name: X-Tags, in: header, type: array, items: { type: string }, collectionFormat: pipes }
        - { name: token, in: query, type: string, required: true, description: Authentication token. }
      responses: { 200: { $ref: "#/responses/Book" } }
    post:
      operationId: add
      x-purser: { risk: send }
      parameters: [{ name: book, in: body, required: true, schema: { $ref: "#/definitions/Book" } }]
    put:
      operationId: replace
      parameters: [{ $ref: "#/paths/~1shelves~1{shelf}~1books/post/parameters/0" }]
  /books/{ids}:
    post:
      operationId: lend
      parameters:
        - { name: ids, in: path, required: true, type: array, items: { type: string }, collectionFormat: pipes }
        - { $ref: "shared.json#/reader" }
        - { name: days, in: formData, type: array, items: { type: integer } }
  /notes:
    post:
      operationId: note
      consumes: [text/plain]
      parameters: [{ name: text, in: body, required: true, schema: { type: string } }]
    put:
      operationId: label
      consumes: [multipart/form-data]
      parameters: [{ name: tags, in: formData, type: array, items: { type: string } }]
  /odd:
    get:
      operationId: nested
      parameters: [{ name: grid, in: query, type: array, items: { type: array, items: { type: integer } } }]
    post:
      operationId: mixed
      parameters: [{ name: a, in: body, schema: {} }, { name: b, in: formData, type: string }]
    put: { operationId: dangling, parameters: [{ $ref: "#/parameters/absent" }] }
    patch: { operationId: socket, schemes: [wss] }
